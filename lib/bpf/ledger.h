// The counters of a leaf and of its ancestors.
#pragma once

#include "bpf/shares.h"

// A limit that a change met.
struct Breach {
  __u32 node;
  __u32 key;
  __s64 limit;
  __s64 held;  // before the change
};

// Objects of one kind, and bytes. Those of `used` are claimed, and those of `held` exist.
struct Change {
  __u8 kind;
  __u8 is_over;          // it took something past an enforced limit
  __u8 may_use_reserve;  // learnt on the way up
  __u8 object_leeway;    // for a claim: what is counted, and may not exist
  __u32 time;            // by kCoarseShift
  __s32 used_objects;
  __s32 held_objects;
  __s64 used_bytes;
  __s64 held_bytes;
  __s64 byte_leeway;
  struct Breach breach;  // the innermost: of a claim that failed, or else of an observed limit
};

// Each of the functions named *_at works on one node, and returns its parent. To stop the walk, it returns 0.
#define climb_for(steps, slot, step, ...) \
  _Pragma("nounroll") for (__u32 step_ = 0; step_ < (steps) && (slot) != 0; ++step_)(slot) = step(slot, __VA_ARGS__)
#define climb(leaf, step, ...)                       \
  ({                                                 \
    __u32 slot_ = (leaf);                            \
    climb_for(kMaxLevels, slot_, step, __VA_ARGS__); \
  })

// Those named *_from do the same for several nodes. One call then serves a usual path, and the verifier, which follows
// each turn of a loop, is spared most of the levels.
enum { kStride = 8, kStrides = (kMaxLevels + kStride - 1) / kStride };

static __always_inline bool is_kind(__u32 key) { return key < kObjects || key == kUar; }

// An index, since a branch would double the verifier's work at each level.
static __always_inline __s64 limit_for(const struct Change* change, const struct Gauge* gauge) {
  return gauge->limits[change->may_use_reserve & 1];
}

static __always_inline void change_gauge(__u32 slot, struct Node* node, struct Change* change, __u32 key,
                                         const bool of_bytes) {
  struct Gauge* gauge = &node->of[below(key, kKeys)];
  const __s64 used = of_bytes ? change->used_bytes : change->used_objects;
  const __s64 held = of_bytes ? change->held_bytes : change->held_objects;
  const __s64 leeway = of_bytes ? change->byte_leeway : change->object_leeway;
  if (used != 0 && add(gauge->used, used) - leeway > limit_for(change, gauge) && used > 0) change->is_over = true;
  if (held == 0) return;
  const __s64 now = add(gauge->held, held);
  if (held < 0) return;
  if (raise_to(&gauge->peak, now)) gauge->peak_time = change->time;
  if (now > gauge->observed_limit && change->breach.node == 0) {
    change->breach = (struct Breach){slot, key, gauge->observed_limit, now - held};
  }
}

// A doorbell page counts in kOther too. It is rare, and out of line it costs the verifier little.
FUNCTION change_other_at(__u32 slot, struct Change* change) {
  struct Node* node = node_at(slot);
  if (node && change) change_gauge(slot, node, change, kOther, false);
  return 0;
}

static __always_inline __u32 change_at(__u32 slot, struct Change* change) {
  struct Node* node = node_at(slot);
  if (!node) return 0;
  change->may_use_reserve |= node->may_use_reserve;
  change_gauge(slot, node, change, change->kind, false);
  if (change->kind == kUar) change_other_at(slot, change);
  if (is_kind(change->kind)) change_gauge(slot, node, change, kObjects, false);
  change_gauge(slot, node, change, kBytes, true);
  return node->parent;
}

FUNCTION change_from(__u32 slot, struct Change* change) {
  if (!change) return 0;
  climb_for(kStride, slot, change_at, change);
  return slot;
}

static __always_inline int change_path(__u32 leaf, struct Change* change) {
  climb_for(kStrides, leaf, change_from, change);
  return 0;
}

static __always_inline bool meets(__u32 slot, const struct Node* node, struct Change* claim, __u32 key,
                                  const bool of_bytes) {
  const struct Gauge* gauge = &node->of[below(key, kKeys)];
  const __s64 limit = limit_for(claim, gauge);
  const __s64 amount = of_bytes ? claim->used_bytes : claim->used_objects;
  const __s64 leeway = of_bytes ? claim->byte_leeway : claim->object_leeway;
  if (amount == 0 || ONCE(gauge->used) + amount - leeway <= limit) return false;
  claim->breach = (struct Breach){slot, key, limit, gauge->held};
  return true;
}

static __always_inline __u32 check_at(__u32 slot, struct Change* claim) {
  const struct Node* node = node_at(slot);
  if (!node) return 0;
  claim->may_use_reserve |= node->may_use_reserve;
  if (!node->is_limited) return node->parent;
  const bool fails = meets(slot, node, claim, claim->kind, false) ||
                     (claim->kind == kUar && meets(slot, node, claim, kOther, false)) ||
                     (is_kind(claim->kind) && meets(slot, node, claim, kObjects, false)) ||
                     meets(slot, node, claim, kBytes, true);
  return fails ? 0 : node->parent;
}

FUNCTION check_from(__u32 slot, struct Change* claim) {
  if (!claim) return 0;
  climb_for(kStride, slot, check_at, claim);
  return slot;
}

FUNCTION has_room(__u32 leaf, struct Change* claim) {
  if (!claim) return false;
  claim->breach.node = 0;
  climb_for(kStrides, leaf, check_from, claim);
  return claim->breach.node == 0;
}

FUNCTION return_claim(__u32 leaf, __u32 kind, __s32 objects, __s64 bytes) {
  struct Change change = {.kind = kind, .used_objects = -objects, .used_bytes = -bytes};
  return change_path(leaf, &change);
}

// Looking first keeps a job that spins at its limit from touching the counters that it shares with others.
// Adding and then comparing lets no two racers have the last place. The loser steps back, and looks again.
// If it fails, `breach` says where.
FUNCTION take_claim(__u32 leaf, struct Change* claim) {
  for (int left = 8; claim && left > 0 && has_room(leaf, claim); --left) {
    claim->is_over = false;
    change_path(leaf, claim);
    // The last look is made before stepping back, and so finds the limit that the race was for.
    if (!claim->is_over || (left == 1 && has_room(leaf, claim))) return true;
    return_claim(leaf, claim->kind, claim->used_objects, claim->used_bytes);
  }
  return false;
}

// Of a key that an account holds.
static __always_inline struct Change change_of(__u32 key, __s64 used, __s64 held) {
  if (key == kBytes) return (struct Change){.used_bytes = used, .held_bytes = held};
  return (struct Change){.kind = key, .used_objects = used, .held_objects = held};
}

// Only the leaf has the totals of a life, which spares a create a step for each ancestor. The daemon adds them up.
FUNCTION count_totals(__u32 slot, struct Change* change) {
  struct Node* leaf = node_at(slot);
  if (!leaf || !change) return 0;
  const __u64 now = bpf_ktime_get_boot_ns();
  const __u64 kind = below(change->kind, kKeys);
  change->time = now >> kCoarseShift;
  if (change->held_objects > 0) add(leaf->created[kind], change->held_objects);
  if (change->held_objects != 0) add(leaf->held_ticks[kind], -change->held_objects * (now >> kTickShift));
  if (change->held_bytes > 0) add(leaf->created[kBytes], change->held_bytes);
  if (change->held_bytes != 0) add(leaf->held_ticks[kBytes], -(change->held_bytes >> kPageShift) * (now >> kTickShift));
  return 0;
}

// Changes the counters of a leaf and of its ancestors.
static __always_inline int post(__u32 leaf, struct Change* change) {
  count_totals(leaf, change);
  return change_path(leaf, change);
}

// The same, and what the account holds.
static __always_inline int book(struct Account* account, struct Change* change) {
  if (change->held_objects != 0) add(account->held[below(change->kind, kKeys)], change->held_objects);
  if (change->held_bytes != 0) add(account->held[kBytes], change->held_bytes);
  return post(account->leaf, change);
}

FUNCTION is_limited(__u32 slot) {
  for (int level = 0; level < kMaxLevels; ++level) {
    const struct Node* node = node_at(slot);
    if (!node) break;
    if (node->is_limited) return true;
    slot = node->parent;
  }
  return false;
}

FUNCTION is_within(__u32 slot, __u32 top) {
  for (int level = 0; level < kMaxLevels; ++level) {
    const struct Node* node = node_at(slot);
    if (!node) break;
    if (slot == top) return true;
    slot = node->parent;
  }
  return false;
}

// Looks for any key that has no room left.
FUNCTION find_full_at(__u32 slot, struct Change* claim) {
  const struct Node* node = node_at(slot);
  if (!node || !claim) return 0;
  claim->may_use_reserve |= node->may_use_reserve;
  claim->used_objects = 1;
  for (int key = 0; key < kKeys; ++key) {
    if (meets(slot, node, claim, key, false)) return 0;
  }
  return node->parent;
}

FUNCTION count_refusal_at(__u32 slot, __u32 key, __u32 is_observed) {
  struct Node* node = node_at(slot);
  if (!node) return 0;
  struct Gauge* gauge = &node->of[below(key, kKeys)];
  add(*(is_observed ? &gauge->would_refuse : &gauge->refused), 1);
  return node->parent;
}
