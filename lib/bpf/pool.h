// The common pool of a table. A workload draws on it for what it uses beyond its part, and any other process for all:
//
//   the root's `beyond`  =  the sum of each workload's `beyond`, where that is above 0,  +  what others use
//
// One word holds a workload's use less its part. So each change of either knows exactly how much of it crossed zero,
// however threads interleave. The pool is charged first and credited last, and is never too low meanwhile.
// It is kept also without a guarantee, so that one can arrive at any moment.
#pragma once

#include "bpf/maps.h"

// A limit that was met. It is empty while `counter` is 0.
struct Breach {
  __u32 counter;
  __u16 key;
  __u8 depth;  // the counter's
  __u8 is_pool;
  __s64 limit;
  __s64 held;  // without the amount that met it
};

// Of several, the innermost is the one to tell of.
INLINE void note_breach(struct Breach* innermost, const struct Breach met) {
  if (innermost->counter == 0 || met.depth > innermost->depth) *innermost = met;
}

INLINE __s64 above_zero(__s64 value) { return value & ~(value >> 63); }

// How much of `size` lies above zero, now that it has brought a stake to `beyond`.
INLINE __s64 crossing(__s64 beyond, __s64 size) { return above_zero(beyond) - above_zero(beyond - size); }

// For a `size` below 0, or a part that grows by so much. `holder` may be null.
INLINE void credit(struct Counter* root, struct Counter* holder, __u64 key, __s64 size) {
  if (holder) size = crossing(add(holder->stakes[key].beyond, size), size);
  if (size != 0) add(root->stakes[key].beyond, size);
}

// Returns the pool's use with it, or 0 if it needs none of the pool.
INLINE __s64 debit(struct Counter* root, struct Counter* holder, __u64 key, __s64 size) {
  NOT_UNROLLED for (int tries = 0; holder && tries < 4; ++tries) {
    const __s64 before = ONCE(holder->stakes[key].beyond);
    if (before + size > 0) break;
    if (swap_if(holder->stakes[key].beyond, before, before + size)) return 0;
  }
  const __s64 in_use = add(root->stakes[key].beyond, size);
  const __s64 unneeded = holder ? size - crossing(add(holder->stakes[key].beyond, size), size) : 0;
  if (unneeded != 0) add(root->stakes[key].beyond, -unneeded);
  return unneeded == size ? 0 : in_use - unneeded;
}

// Null without a guarantee.
INLINE const struct Splits* splits_of(const struct Counter* root) {
  const __u32 place = ONCE(root->splits);
  return place != 0 ? &shared.splits[below(place - 1, kMaxDevices)] : 0;
}

// Parts that are in use outlast a guarantee that is lowered. The pool then makes up for them.
INLINE __s64 pool_of(const struct Counter* root, const struct Splits* splits, __u64 key) {
  return above_zero(splits->of[key].pool - above_zero(ONCE(root->stakes[key].part) - splits->of[key].guaranteed));
}

// Runs `step(key, size)` for each table that so many objects of a kind, and bytes, take entries of. No table of `other`
// has a size.
#define for_each_table(kind, objects, bytes, step)               \
  do {                                                           \
    if ((objects) != 0 && (kind) != kOther) step(kind, objects); \
    if ((bytes) != 0) step(kBytes, bytes);                       \
  } while (0)

INLINE bool draw_on(struct Counter* root, struct Counter* holder, __u64 key, __s64 size) {
  if (size <= 0) {
    credit(root, holder, key, size);
    return false;
  }
  const __s64 in_use = debit(root, holder, key, size);
  const struct Splits* splits = splits_of(root);
  return splits && in_use > pool_of(root, splits, key) && !(splits->observed >> key & 1);
}

// Adds to the use of the counter in `slot`, or with numbers below 0 takes from it. Returns whether that has overdrawn a
// pool.
FUNCTION draw(__u32 slot, __u32 kind, __s64 objects, __s64 bytes) {
  const struct Counter* leaf = counter_at(slot);
  struct Counter* root = leaf ? counter_at(leaf->root) : 0;
  bool is_overdrawn = false;
  if (!root) return false;
  struct Counter* holder = counter_at(leaf->holder);
#define DRAW(key, size) is_overdrawn |= draw_on(root, holder, below(key, kKeys), size)
  for_each_table(kind, objects, bytes, DRAW);
  return is_overdrawn;
}

FUNCTION may_use_reserve(__u32 slot) {
  const struct Counter* counter;
  for_each_level(counter, slot) {
    if (counter->may_use_reserve) return true;
  }
  return false;
}

// Notes the pool if it has no room for what `size` more would take of it. `is_observed` says which pools are meant.
FUNCTION find_empty_pool(__u32 slot, __u32 which, __s64 size, __u32 is_observed, struct Breach* full) {
  const __u64 key = below(which, kKeys);
  const struct Counter* leaf = counter_at(slot);
  const struct Counter* root = leaf ? counter_at(leaf->root) : 0;
  const struct Splits* splits = root ? splits_of(root) : 0;
  if (!splits || !full || (splits->observed >> key & 1) != is_observed) return 0;
  const struct Counter* holder = counter_at(leaf->holder);
  const __s64 beyond = holder ? ONCE(holder->stakes[key].beyond) + size : kNoLimit;
  const __s64 in_use = ONCE(root->stakes[key].beyond);
  const __s64 pool = pool_of(root, splits, key);
  if (beyond <= 0 || in_use + (size < beyond ? size : beyond) <= pool || may_use_reserve(slot)) return 0;
  note_breach(full, (struct Breach){leaf->root, key, 0, true, pool, in_use < pool ? in_use : pool});
  return 0;
}
