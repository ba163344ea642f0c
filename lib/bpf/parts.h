// Gives each workload its part of a guarantee, from what no other has. No daemon takes part, but for the weight of a
// job that has no cpuset. A part that is no longer due is taken back when it is needed, and only as far as it is not in
// use.
#pragma once

#include "bpf/places.h"
#include "bpf/pool.h"

// So that the racers of a rescued job do not come back for each object.
enum { kRescueStep = 64 };

INLINE __s64 guaranteed_of(const struct Counter* root, __u64 key) {
  const struct Splits* splits = splits_of(root);
  return splits ? splits->of[key].guaranteed : 0;
}

INLINE __s64 due_to(const struct Counter* holder, __u64 guaranteed) {
  const __u64 whole = shared.node_weight;
  const __u64 weight = holder->weight < whole ? holder->weight : whole;
  if (holder->ended != 0 || whole == 0) return 0;
  return guaranteed / whole * weight + guaranteed % whole * weight / whole;
}

INLINE __s64 least_of(__s64 a, __s64 b) { return a < b ? a : b; }

FUNCTION trim_part(__u32 slot, __u32 which) {
  const __u64 key = below(which, kKeys);
  struct Counter* holder = counter_at(slot);
  struct Counter* root = holder ? counter_at(holder->root) : 0;
  if (!root) return 0;
  struct Stake* own = &holder->stakes[key];
  const __s64 due = due_to(holder, guaranteed_of(root, key));
  NOT_UNROLLED for (int tries = 0; tries < 4; ++tries) {
    const __s64 part = ONCE(own->part);
    const __s64 beyond = ONCE(own->beyond);
    const __s64 spare = least_of(part - due, -beyond);
    if (spare <= 0) break;
    // The first step keeps out others that trim, and the second fails if the room has been claimed meanwhile.
    if (!swap_if(own->part, part, part - spare)) continue;
    if (swap_if(own->beyond, beyond, beyond + spare)) {
      add(root->stakes[key].part, -spare);
      break;
    }
    add(own->part, spare);
  }
  return 0;
}

// Brings the part up to its due, or adds `extra` if that is more. Returns whether it is still short.
FUNCTION grow_part(__u32 slot, __u32 which, __s64 extra) {
  const __u64 key = below(which, kKeys);
  struct Counter* holder = counter_at(slot);
  struct Counter* root = holder ? counter_at(holder->root) : 0;
  if (!root) return false;
  const __s64 guaranteed = guaranteed_of(root, key);
  const __s64 due = due_to(holder, guaranteed);
  NOT_UNROLLED for (int tries = 0; tries < 8; ++tries) {
    const __s64 part = ONCE(holder->stakes[key].part);
    const __s64 wanted = due - part > extra ? due - part : extra;
    if (wanted <= 0) return false;
    const __s64 assigned = ONCE(root->stakes[key].part);
    const __s64 got = least_of(wanted, guaranteed - assigned);
    if (got <= 0) break;
    if (!swap_if(root->stakes[key].part, assigned, assigned + got)) continue;
    if (!swap_if(holder->stakes[key].part, part, part + got)) {
      add(root->stakes[key].part, -got);
      continue;
    }
    set_bit(shared.holders, slot);
    credit(root, holder, key, -got);
    return got < wanted;
  }
  return true;
}

struct Trimming {
  __u32 root;
  __u32 key;
};

FUNCTION trim_holder(__u32 slot, __u32 root, __u32 key) {
  struct Counter* holder = counter_at(slot);
  if (!holder || holder->root != root || !hold(&holder->refs)) return 0;
  if (holder->holder == slot && holder->root == root) trim_part(slot, key);
  return put_counter(slot);
}

LOOP_BODY(trim_word, struct Trimming* trimming) {
  const __u32 index = *turn;
  if (index >= kMaxCounters / 64) return true;
  __u64 bits = ONCE(shared.holders[below(index, kMaxCounters / 64)]);
  for (int left = 64; left > 0 && bits != 0; --left, bits &= bits - 1) {
    trim_holder(index * 64 + __builtin_popcountll((bits & -bits) - 1), trimming->root, trimming->key);
  }
  return 0;
}

INLINE void trim_all(__u32 root, __u32 key) {
  struct Trimming trimming = {root, key};
  loop(trim_word, &trimming);
}

// The caller has a reference.
FUNCTION settle_part(__u32 slot, __u32 key, __s64 extra) {
  const struct Counter* holder = counter_at(slot);
  if (!holder || !grow_part(slot, key, extra)) return 0;
  trim_all(holder->root, key);
  return grow_part(slot, key, extra);
}

FUNCTION settle_parts(__u32 slot) {
  struct Counter* holder = counter_at(slot);
  NOT_UNROLLED for (__u32 key = 0; holder && key < kKeys; ++key) {
    trim_part(slot, key);
    settle_part(slot, key, 0);
  }
  if (holder) holder->has_had_turn = true;
  return 0;
}

// Of its own cpuset.cpus, which is empty until a scheduler writes it.
FUNCTION cpus_of(__u64 cgroup) {
  const struct cpuset* set = (void*)READ((struct cgroup*)cgroup, subsys[0]);
  __u64 mask = 0;
  if (set && bpf_core_field_exists(struct cpuset, cpus_allowed)) {
    mask = (__u64)READ(set, cpus_allowed);
  } else if (set && bpf_core_field_exists(struct cpuset___in_place, cpus_allowed)) {
    mask = (__u64)set + bpf_core_field_offset(struct cpuset___in_place, cpus_allowed);
  }
  int cpus = 0;
  NOT_UNROLLED for (__u32 word = 0; mask && word < shared.cpu_words && word < 128; ++word) {
    cpus += __builtin_popcountll(word_at(mask + 8 * word));
  }
  return cpus;
}

// For a holder that the current task is in. The daemon's weight wins, and it writes the flag first.
FUNCTION weigh_by_cpuset(__u32 slot) {
  struct Counter* holder = counter_at(slot);
  struct Word cgroup = {};
  if (!holder || holder->is_weighed || shared.hierarchy != 0) return 0;
  find_cgroup(&cgroup, bpf_get_current_task());
  NOT_UNROLLED for (int step = 0; step < kDeepest; ++step) {
    if (READ((struct cgroup*)cgroup.bits, kn, id) != holder->cgroup) {
      cgroup.bits = (__u64)READ((struct cgroup*)cgroup.bits, self.parent, cgroup);
      continue;
    }
    const __u32 weight = cpus_of(cgroup.bits) * shared.cpu_weight;
    if (!ONCE(holder->is_weighed)) holder->weight = weight;
    break;
  }
  return 0;
}

// As a workload opens its first context, so that it does not sit in the pool while its part is free.
FUNCTION take_first_turn(__u32 slot) {
  const struct Counter* leaf = counter_at(slot);
  const struct Counter* holder = leaf ? counter_at(leaf->holder) : 0;
  if (!holder || holder->has_had_turn) return 0;
  weigh_by_cpuset(leaf->holder);
  return settle_parts(leaf->holder);
}

// Before the pool refuses `size` more, since others may have ended.
FUNCTION take_last_turn(__u32 slot, __u32 key, __s64 size) {
  const struct Counter* leaf = counter_at(slot);
  const struct Counter* root = leaf ? counter_at(leaf->root) : 0;
  if (!root) return 0;
  if (root->stakes[below(key, kKeys)].part > guaranteed_of(root, below(key, kKeys))) trim_all(leaf->root, key);
  const struct Counter* holder = counter_at(leaf->holder);
  if (!holder) return 0;
  weigh_by_cpuset(leaf->holder);
  return settle_part(leaf->holder, key, !holder->is_rescued ? 0 : size > kRescueStep ? size : kRescueStep);
}
