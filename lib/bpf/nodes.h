// The table of nodes. Each is made by the first command that needs it, and freed once nothing names it.
#pragma once

#include "bpf/shares.h"

FUNCTION set_limits(struct Node* node, const struct Limits* limits) {
  if (!node || !limits) return 0;
  __u64 lacking = 0;  // worked out without a branch, which would double the verifier's work for each key
  for (int key = 0; key < kKeys; ++key) {
    node->of[key] = (struct Gauge){.limits = {limits->enforced[key], limits->enforced[key]},
                                   .observed_limit = limits->observed[key],
                                   .origins = {limits->origins[key][0], limits->origins[key][1]}};
    lacking |= limits->enforced[key] ^ kNoLimit;
  }
  node->is_limited = lacking != 0;
  node->may_use_reserve = limits->may_use_reserve;
  node->terminate_after = limits->terminate_after;
  return 0;
}

// The caller has a reference already.
static __always_inline void keep_node(__u32 slot) {
  struct Node* node = node_at(slot);
  if (node) add(node->refs, 1);
}

FUNCTION put_node(__u32 slot) {
  struct Node* node = node_at(slot);
  if (!node) return 0;
  const __s64 left = add(node->refs, -1);
  if (left == 0) clear_bit(shared.node_slots, slot);  // it lost the race to be listed
  if (left == 1 && node->fate >= kDropped) set_bit(shared.dropped_nodes, slot);
  return 0;
}

// With a reference, or 0. The slot can pass to another cgroup until it is held, so the index is asked again.
FUNCTION find_node(__u64 cgroup, __u64 device) {
  const struct NodeKey key = {cgroup, device};
  const __u32 slot = slot_in(&node_index, &key);
  struct Node* node = node_at(slot);
  if (!node || !hold((struct Word*)&node->refs)) return 0;
  const bool is_it = node->cgroup == cgroup && node->device == device && slot_in(&node_index, &key) == slot;
  return is_it ? slot : put_node(slot);
}

// A removed cgroup's nodes are found through the devices that the root has nodes on.
FUNCTION replace_root(__u32 old, __u32 slot) {
  for (int index = 0; index < kMaxDevices; ++index) {
    if (shared.roots[index] != old || !swap_if(shared.roots[index], old, slot)) continue;
    raise_to(&shared.roots_end, index + 1);
    break;
  }
  return 0;
}

// What a new node is made of.
struct Seed {
  struct NodeKey key;
  __u64 name;
  __u32 parent;
  __u32 paid_by;
  __u32 root_only;
};

// Finds or makes it, and returns it with a reference. 0 if there is no room.
FUNCTION get_node(const struct Seed* seed, const struct Limits* limits) {
  if (!seed) return 0;
  const struct NodeKey key = seed->key;
  __u32 slot = find_node(key.cgroup, key.device);
  if (slot != 0 || (seed->paid_by != 0 && !has_share(seed->paid_by, kNodeTable, kNodeWeight))) return slot;
  struct Node* node = node_at(slot = take_slot(kNodeTable, kMaxNodes));
  if (!node) return note_overflow(kNodeTable);
  __builtin_memset(node, 0, __builtin_offsetof(struct Node, of));
  node->cgroup = key.cgroup;
  node->device = key.device;
  node->parent = seed->parent;
  node->paid_by = seed->paid_by;
  node->root_only = seed->root_only;
  node->fate = key.device == 0 ? kDropped : kAlive;
  bpf_probe_read_kernel_str(node->name, sizeof node->name, (void*)seed->name);
  set_limits(node, limits);
  swap(node->refs, 2);
  if (bpf_map_update_elem(&node_index, &key, &slot, BPF_NOEXIST) != 0) {
    add(node->refs, -1);  // another thread was first
    const __u32 first = find_node(key.cgroup, key.device);
    if (first == 0 && key.device == 0) return slot;  // that guard is being freed, and this one serves unlisted
    put_node(slot);
    return first;
  }
  keep_node(node->parent);
  keep_node(node->paid_by);
  count_taken(node->paid_by, kNodeTable, 1);
  if (node->parent == 0 && node->device != 0) replace_root(0, slot);
  node->is_listed = true;
  announce_node(slot);
  return slot;
}

// What only a leaf counts passes to its parent.
FUNCTION bequeath(const struct Node* node, struct Node* parent) {
  if (!node || !parent) return 0;
  for (int key = 0; key < kKeys; ++key) {
    add(parent->created[key], node->created[key]);
    add(parent->held_at_end[key], node->held_at_end[key]);
    add(parent->held_ticks[key], node->held_ticks[key]);
  }
  // The daemon has not seen who used it, and the job's record needs that.
  if (node->fate < kDropped || !node->is_part || node->opened == 0) return 0;
  if (parent->opened == 0 || node->first_opened < parent->first_opened) parent->first_opened = node->first_opened;
  if (parent->opened == 0 || parent->first_uid == 0) parent->first_uid = node->first_uid;
  parent->last_uid = node->last_uid;
  add(parent->opened, node->opened);
  return announce_node(node->parent);
}

// `refs` is what it has when nothing else names it. Returns whether it was so.
FUNCTION free_node(__u32 slot, __s64 refs) {
  struct Node* node = node_at(slot);
  if (!node || !node->is_listed || !swap_if(node->refs, refs, 0)) return false;
  const struct NodeKey key = {node->cgroup, node->device};
  bpf_map_delete_elem(&node_index, &key);
  node->is_listed = false;
  if (refs != 1 && node->fate != kKept) node->fate = kAlive;  // the daemon has read it after all
  bequeath(node, node_at(node->parent));
  if (node->fate == kLost) add(shared.lost_records, 1);
  if (node->fate == kKept) {
    add(shared.kept, -1);
    add(shared.kept_for[below(node->kept_for, kUserBuckets)], -1);
  }
  if (node->parent == 0 && node->device != 0) replace_root(slot, 0);
  count_taken(node->paid_by, kNodeTable, -1);
  put_node(node->paid_by);
  put_node(node->parent);
  clear_bit(shared.node_slots, slot);
  return true;
}
