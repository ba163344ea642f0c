// The table of counters. Each is made by the first command that needs it, and freed once nothing names it.
#pragma once

#include "bpf/shares.h"

FUNCTION set_limits(struct Counter* counter, const struct Limits* limits) {
  if (!counter || !limits) return 0;
  __u64 lacking = 0;  // worked out without a branch, which would double the verifier's work for each key
  for (int key = 0; key < kKeys; ++key) {
    counter->of[key] = (struct Gauge){.limits = {limits->enforced[key], limits->enforced[key]},
                                      .observed_limit = limits->observed[key],
                                      .origins = {limits->origins[key][0], limits->origins[key][1]}};
    lacking |= limits->enforced[key] ^ kNoLimit;
  }
  counter->is_limited = lacking != 0;
  counter->may_use_reserve = limits->may_use_reserve;
  counter->terminate_after = limits->terminate_after;
  return 0;
}

// The caller has a reference already.
INLINE void keep_counter(__u32 slot) {
  struct Counter* counter = counter_at(slot);
  if (counter) add(counter->refs, 1);
}

FUNCTION put_counter(__u32 slot) {
  struct Counter* counter = counter_at(slot);
  if (!counter) return 0;
  const __s64 left = add(counter->refs, -1);
  if (left == 0) clear_bit(shared.counter_slots, slot);  // it lost the race to be listed
  if (left == 1 && counter->fate >= kDropped) set_bit(shared.dropped_counters, slot);
  return 0;
}

// With a reference, or 0. The slot can pass to another cgroup until it is held, so the index is asked again.
FUNCTION find_counter(__u64 cgroup, __u64 device) {
  const struct CounterKey key = {cgroup, device};
  const __u32 slot = slot_in(&counter_index, &key);
  struct Counter* counter = counter_at(slot);
  if (!counter || !hold(&counter->refs)) return 0;
  const bool is_it = counter->cgroup == cgroup && counter->device == device && slot_in(&counter_index, &key) == slot;
  return is_it ? slot : put_counter(slot);
}

// A removed cgroup's counters are found through the devices that the root has counters on.
FUNCTION replace_root(__u32 old, __u32 slot) {
  for (int index = 0; index < kMaxDevices; ++index) {
    if (shared.roots[index] != old || !swap_if(shared.roots[index], old, slot)) continue;
    raise_to(&shared.roots_end, index + 1);
    break;
  }
  return 0;
}

// What a new counter is made of.
struct Seed {
  struct CounterKey key;
  __u64 name;
  __u32 parent;
  __u32 paid_by;
  __u16 root_only;
  __u16 preset;
};

// Finds or makes it, and returns it with a reference. 0 if there is no room.
FUNCTION get_counter(const struct Seed* seed, const struct Limits* limits) {
  if (!seed) return 0;
  const struct CounterKey key = seed->key;
  __u32 slot = find_counter(key.cgroup, key.device);
  if (slot != 0 || (seed->paid_by != 0 && !has_share(seed->paid_by, kCounterTable, kCounterWeight))) return slot;
  struct Counter* counter = counter_at(slot = take_slot(kCounterTable, kMaxCounters));
  if (!counter) return note_overflow(kCounterTable);
  __builtin_memset(counter, 0, __builtin_offsetof(struct Counter, of));
  counter->cgroup = key.cgroup;
  counter->device = key.device;
  const struct Counter* parent = counter_at(counter->parent = seed->parent);
  counter->depth = parent ? parent->depth + 1 : 0;
  counter->root = parent ? parent->root : slot;
  counter->holder = !parent ? 0 : parent->holder == 0 && seed->preset >= kWholePreset ? slot : parent->holder;
  counter->paid_by = seed->paid_by;
  counter->root_only = seed->root_only;
  counter->fate = key.device == 0 ? kDropped : kAlive;
  bpf_probe_read_kernel_str(counter->name, sizeof counter->name, (void*)seed->name);
  set_limits(counter, limits);
  swap(counter->refs, 2);
  if (bpf_map_update_elem(&counter_index, &key, &slot, BPF_NOEXIST) != 0) {
    add(counter->refs, -1);  // another thread was first
    const __u32 first = find_counter(key.cgroup, key.device);
    if (first == 0 && key.device == 0) return slot;  // that workload is being freed, and this one serves unlisted
    put_counter(slot);
    return first;
  }
  keep_counter(counter->parent);
  keep_counter(counter->paid_by);
  count_taken(counter->paid_by, kCounterTable, 1);
  if (counter->parent == 0 && counter->device != 0) replace_root(0, slot);
  counter->is_listed = true;
  announce_counter(slot);
  return slot;
}

// What only a leaf counts passes to its parent.
FUNCTION bequeath(const struct Counter* counter, struct Counter* parent) {
  if (!counter || !parent) return 0;
  for (int key = 0; key < kKeys; ++key) {
    add(parent->created[key], counter->created[key]);
    add(parent->held_at_end[key], counter->held_at_end[key]);
    add(parent->held_ticks[key], counter->held_ticks[key]);
  }
  // Its ticks count from then. 0 is never, and so comes last.
  if (counter->first_opened - 1 < parent->first_opened - 1) parent->first_opened = counter->first_opened;
  // The daemon has not seen who used it, and the job's record needs that.
  if (counter->fate < kDropped || !counter->is_part || counter->opened == 0) return 0;
  if (parent->opened == 0 || parent->first_uid == 0) parent->first_uid = counter->first_uid;
  parent->last_uid = counter->last_uid;
  add(parent->opened, counter->opened);
  return announce_counter(counter->parent);
}

// It holds nothing, so it has nothing in the pool.
FUNCTION give_up_part(__u32 slot) {
  struct Counter* counter = counter_at(slot);
  struct Counter* root = counter && counter->holder == slot ? counter_at(counter->root) : 0;
  if (!root) return 0;
  for (int key = 0; key < kKeys; ++key) add(root->stakes[key].part, -counter->stakes[key].part);
  clear_bit(shared.holders, slot);
  return 0;
}

// `refs` is what it has when nothing else names it. Returns whether it was so.
FUNCTION free_counter(__u32 slot, __s64 refs) {
  struct Counter* counter = counter_at(slot);
  if (!counter || !counter->is_listed || !swap_if(counter->refs, refs, 0)) return false;
  const struct CounterKey key = {counter->cgroup, counter->device};
  bpf_map_delete_elem(&counter_index, &key);
  counter->is_listed = false;
  if (refs != 1 && counter->fate != kKept) counter->fate = kAlive;  // the daemon has read it after all
  bequeath(counter, counter_at(counter->parent));
  give_up_part(slot);
  if (counter->fate == kLost) add(shared.lost_records, 1);
  if (counter->fate == kKept) {
    add(shared.kept, -1);
    add(shared.kept_for[below(counter->kept_for, kUserBuckets)], -1);
  }
  if (counter->parent == 0 && counter->device != 0) replace_root(slot, 0);
  count_taken(counter->paid_by, kCounterTable, -1);
  put_counter(counter->paid_by);
  put_counter(counter->parent);
  clear_bit(shared.counter_slots, slot);
  return true;
}
