// What becomes of a removed cgroup's nodes. They wait for the daemon while there is room, and are else freed here,
// so that jobs which have ended never take the place of one that runs.
#pragma once

#include "bpf/nodes.h"

// With more than this waiting, the daemon is taken to be away, and only what has a record of its own is kept.
enum { kFewEnded = 1024 };

struct Ending {
  __u64 cgroup;
  __u64 time;
  __u32 is_named;  // by a context, a report, a child that is kept, or the daemon
  __u32 has_record;
  __u32 user;
  __u32 paid_by;
  __u32 fate;
};

// With a reference, or 0.
static __always_inline __u32 node_beside_root(__u32 index, __u64 cgroup) {
  const struct Node* root = node_at(shared.roots[below(index, kMaxDevices)]);
  return root ? find_node(cgroup, root->device) : 0;
}

static long weigh_node(__u32 index, struct Ending* ending) {
  const __u32 slot = node_beside_root(index, ending->cgroup);
  const struct Node* node = node_at(slot);
  if (!node) return 0;
  ending->is_named |= node->refs > 2;
  ending->has_record |= node->has_record;
  ending->user = node->last_uid % kUserBuckets;
  ending->paid_by = node->paid_by;
  put_node(slot);
  return 0;
}

// Its ancestors' limits may be others by the time that the daemon writes its record.
FUNCTION keep_least_limit(struct Node* node, __u32 key) {
  if (!node) return 0;
  struct Gauge* gauge = &node->of[below(key, kKeys)];
  const struct Node* above = node;
  for (int level = 0; level < kMaxLevels && (above = node_at(above->parent)); ++level) {
    const __s64 limit = above->of[below(key, kKeys)].limits[1];
    if (limit < gauge->limits[0]) gauge->limits[0] = limit;
  }
  return 0;
}

static long end_node(__u32 index, struct Ending* ending) {
  const __u32 slot = node_beside_root(index, ending->cgroup);
  struct Node* node = node_at(slot);
  if (!node) return 0;
  for (int key = 0; key < kKeys && ending->fate == kKept; ++key) keep_least_limit(node, key);
  node->ended = ending->time;
  node->kept_for = ending->user;
  node->fate = ending->fate;
  if (ending->fate == kLost) ending->fate = kDropped;
  if (ending->fate == kKept) {
    add(shared.kept, 1);
    add(shared.kept_for[below(ending->user, kUserBuckets)], 1);
  }
  announce_node(slot);
  put_node(slot);
  return 0;
}

// A workload keeps half of its share for the cgroups that it is using.
static __always_inline bool has_room_for(const struct Ending* ending) {
  const __s64 nodes = shared.taken[kNodeTable];
  const __s64 own = shared.kept_for[below(ending->user, kUserBuckets)];
  return nodes < kMaxNodes / 4 * 3 && is_below_share(own, shared.kept, kMaxEnded, kEndedWeight) &&
         is_below_share(2 * taken_by(ending->paid_by, kNodeTable), nodes, kMaxNodes, kNodeWeight) &&
         (ending->has_record || shared.kept < kFewEnded);
}

// Its nodes on all devices have one fate, so that no record lacks a device.
FUNCTION end_cgroup(__u64 cgroup) {
  struct Ending ending = {cgroup, bpf_ktime_get_boot_ns()};
  loop(shared.roots_end, weigh_node, &ending);
  ending.fate = ending.is_named || has_room_for(&ending) ? kKept : ending.has_record ? kLost : kDropped;
  loop(shared.roots_end, end_node, &ending);
  return 0;
}

FUNCTION free_if_dropped(__u32 slot) {
  const struct Node* node = node_at(slot);
  return node && node->fate >= kDropped && free_node(slot, 1);
}

static long free_dropped_word(__u32 index, void* unused) {
  __u64* word = &shared.dropped_nodes[below(index, kMaxNodes / 64)];
  __u64 bits = ONCE(*word) != 0 ? swap(*word, 0) : 0;
  for (int left = 64; left > 0 && bits != 0; --left, bits &= bits - 1) {
    free_if_dropped(index * 64 + __builtin_popcountll((bits & -bits) - 1));
  }
  return 0;
}

// A node that this sets free in turn is freed now or by the next call.
static __always_inline void free_dropped(void) { bpf_loop(kMaxNodes / 64, free_dropped_word, 0, 0); }
