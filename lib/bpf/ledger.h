// The ledger. An amount is claimed before the kernel makes it, and is then committed or cancelled. It is released when
// the kernel has destroyed it. For each key of each counter, whenever no program is running:
//
//   held  =  the sum of `held` over the accounts here and below
//   used  =  held  +  the claims of their calls  +  their `unsure` claims
//
// A limit binds `used`, and a claim never leaves that above one. Peaks and observed limits follow `held`.
// There is no lock: each gauge changes by one atomic add, from the leaf up.
#pragma once

#include "bpf/pool.h"
#include "bpf/shares.h"

INLINE bool is_kind(__u32 key) { return kKinds >> key & 1; }

// Runs `step(key, size)` for each key that so many objects of a kind, and bytes, count in. A doorbell page counts in
// kOther too.
#define for_each_key(kind, objects, bytes, step)          \
  do {                                                    \
    if (afresh(objects) != 0) {                           \
      step(below(afresh(kind), kKeys), objects);          \
      if (afresh(kind) == kUar) step(kOther, objects);    \
      if (is_kind(afresh(kind))) step(kObjects, objects); \
    }                                                     \
    if (afresh(bytes) != 0) step(kBytes, bytes);          \
  } while (0)

// find_full, add_used, add_held and take_away each walk once from a counter up to the root. The verifier follows each
// branch at each level, so they have as few as can be.

// 1 or 0, with no branch.
INLINE __u64 is_above(__s64 value, __s64 limit) {
  __u64 room = ((__u64)limit - value) & ~value;
  keep_as_written(room);
  return room >> 63;
}

INLINE void look_at(const struct Counter* counter, __u32 slot, __u64 key, __u64 has_reserve, __s64 size,
                    struct Breach* full) {
  const struct Gauge* gauge = &counter->of[key];
  const __s64 limit = gauge->limits[has_reserve];
  if (ONCE(gauge->used) + size > limit)
    note_breach(full, (struct Breach){slot, key, counter->depth, false, limit, gauge->held});
}

// Notes the innermost limit on the amount's keys that has no room for so many more objects, or bytes.
FUNCTION find_full(__u32 slot, const struct Amount* amount, __s64 objects, __s64 bytes, struct Breach* full) {
  const struct Counter* counter;
  __u32 has_reserve = 0;
  if (!amount || !full) return 0;
#define LOOK(key, size) look_at(counter, slot, key, has_reserve & 1, (key) == kBytes ? bytes : objects, full)
  for_each_level(counter, slot) {
    has_reserve |= counter->may_use_reserve;
    if (counter->is_limited) for_each_key(amount->kind, amount->objects, amount->bytes, LOOK);
  }
  return 0;
}

INLINE __u64 use(struct Gauge* gauge, __u64 has_reserve, __s64 size) {
  return is_above(add(gauge->used, size), gauge->limits[has_reserve]);
}

// Takes room whether there is any or not, or with numbers below 0 gives it back. Returns whether that has passed a
// limit or overdrawn a pool.
FUNCTION add_used(__u32 leaf, __u32 kind, __s64 objects, __s64 bytes) {
  struct Counter* counter;
  __u32 slot = leaf;
  __u32 has_reserve = 0;
  __u64 has_passed = 0;
#define USE(key, size) has_passed |= use(&counter->of[key], has_reserve & 1, size)
  for_each_level(counter, slot) {
    has_reserve |= counter->may_use_reserve;
    for_each_key(kind, objects, bytes, USE);
  }
  return has_passed | (draw(leaf, kind, objects, bytes) & ~has_reserve);
}

// `observed` may be null.
FUNCTION note_high(__u32 slot, __u32 key, __s64 held, __s64 size, struct Breach* observed) {
  struct Counter* counter = counter_at(slot);
  if (!counter) return 0;
  struct Gauge* gauge = &counter->of[below(key, kKeys)];
  const __s64 limit = gauge->observed_limit;
  if (observed && size > 0 && held > limit) {
    note_breach(observed, (struct Breach){slot, key, counter->depth, false, limit, held - size});
  }
  if (raise_to(&gauge->peak, held)) gauge->peak_time = bpf_ktime_get_boot_ns() >> kCoarseShift;
  return 0;
}

INLINE void hold_at(struct Counter* counter, __u32 slot, __u64 key, __s64 size, struct Breach* observed) {
  struct Gauge* gauge = &counter->of[key];
  const __s64 held = add(gauge->held, size);
  if (is_above(held, gauge->peak) | is_above(held, gauge->observed_limit)) note_high(slot, key, held, size, observed);
}

// Raises the peaks, and notes an observed limit that is passed.
FUNCTION add_held(__u32 slot, __u32 kind, __s64 objects, __s64 bytes, struct Breach* observed) {
  struct Counter* counter;
#define HOLD(key, size) hold_at(counter, slot, key, size, observed)
  for_each_level(counter, slot) for_each_key(kind, objects, bytes, HOLD);
  return 0;
}

// `held` goes first. Else the next holder of the room could be counted beside this one, and set a peak above the limit.
INLINE void take_from(struct Gauge* gauge, __s64 size) {
  add(gauge->held, -size);
  add(gauge->used, -size);
}

FUNCTION take_away(__u32 leaf, __u32 kind, __s64 objects, __s64 bytes) {
  struct Counter* counter;
  __u32 slot = leaf;
#define TAKE_AWAY(key, size) take_from(&counter->of[key], size)
  for_each_level(counter, slot) for_each_key(kind, objects, bytes, TAKE_AWAY);
  return draw(leaf, kind, -objects, -bytes);
}

// Only the leaf has the totals of a life, which spares a create a step for each ancestor. The daemon adds them up.
INLINE void count_totals(__u32 slot, __u32 kind, __s64 objects, __s64 bytes) {
  struct Counter* leaf = counter_at(slot);
  if (!leaf) return;
  const __u64 now = bpf_jiffies64();
  if (objects > 0) add(leaf->created[below(kind, kKeys)], objects);
  if (objects != 0) add(leaf->held_ticks[below(kind, kKeys)], -objects * now);
  if (bytes > 0) add(leaf->created[kBytes], bytes);
  if (bytes != 0) add(leaf->held_ticks[kBytes], -(bytes >> kPageShift) * now);
}

// Gives back a claim.
INLINE void cancel(__u32 leaf, const struct Amount* claimed) {
  add_used(leaf, claimed->kind, -claimed->objects, -claimed->bytes);
}

// Notes the innermost limit or pool that has no room for so many more objects, or bytes.
INLINE bool lacks_room(__u32 leaf, const struct Amount* amount, __s64 objects, __s64 bytes, struct Breach* full) {
  full->counter = 0;
#define LOOK_AT_POOL(key, size) find_empty_pool(leaf, key, (key) == kBytes ? bytes : objects, false, full)
  if (shared.has_pools) for_each_table(amount->kind, amount->objects, amount->bytes, LOOK_AT_POOL);
  find_full(leaf, amount, objects, bytes, full);
  return full->counter != 0;
}

enum ClaimResult { kClaimed, kFull };

// Takes room for `amount`, or else takes nothing and says in `full` which limit has none.
// The spare objects and bytes are counted and may not exist, so the claim gets the benefit of the doubt.
//
// Looking first keeps a job that spins at its limit from touching the gauges that it shares with others. Adding and
// then comparing lets no two racers have the last place. A loser steps back and looks again, since all may have lost.
FUNCTION claim(__u32 leaf, const struct Amount* amount, __s64 spare_objects, __s64 spare_bytes, struct Breach* full) {
  if (!amount || !full) return kFull;
  NOT_UNROLLED for (int tries = 0; tries < 8; ++tries) {
    if (lacks_room(leaf, amount, amount->objects - spare_objects, amount->bytes - spare_bytes, full)) break;
    if (!add_used(leaf, amount->kind, amount->objects, amount->bytes)) return kClaimed;
    // A rival that has stepped back already has left the place to us.
    if (!lacks_room(leaf, amount, -spare_objects, -spare_bytes, full)) return kClaimed;
    cancel(leaf, amount);
  }
  return kFull;
}

enum CommitResult { kWithinLimits, kOverrun };

// The kernel has made `made`, which counts whatever was claimed for it. Its bytes are below 0 if an MR has shrunk.
INLINE enum CommitResult commit(struct Account* account, const struct Amount* made, const struct Amount* claimed,
                                struct Breach* observed) {
  struct Amount unclaimed = *made;
  if (claimed->kind == made->kind && claimed->objects == made->objects) {
    unclaimed = (struct Amount){.bytes = made->bytes - claimed->bytes};
  } else {
    cancel(account->leaf, claimed);
  }
  add(account->held[below(made->kind, kKeys)], made->objects);
  if (made->bytes != 0) add(account->held[kBytes], made->bytes);
  count_totals(account->leaf, made->kind, made->objects, made->bytes);
  // As in take_away, room is taken before it is held, and given back after.
  const bool grows = unclaimed.objects > 0 || unclaimed.bytes > 0;
  const bool has_overrun = grows && add_used(account->leaf, unclaimed.kind, unclaimed.objects, unclaimed.bytes);
  add_held(account->leaf, made->kind, made->objects, made->bytes, observed);
#define OBSERVE(key, size) \
  if ((size) > 0) find_empty_pool(account->leaf, key, 0, true, observed)
  if (shared.has_observed_pools) for_each_table(made->kind, made->objects, made->bytes, OBSERVE);
  if (unclaimed.bytes < 0) add_used(account->leaf, 0, 0, unclaimed.bytes);
  return has_overrun ? kOverrun : kWithinLimits;
}

// The kernel has destroyed `gone`.
INLINE void release(struct Account* account, const struct Amount* gone) {
  add(account->held[below(gone->kind, kKeys)], -gone->objects);
  if (gone->bytes != 0) add(account->held[kBytes], -gone->bytes);
  count_totals(account->leaf, gone->kind, -gone->objects, -gone->bytes);
  take_away(account->leaf, gone->kind, gone->objects, gone->bytes);
}

// One key at a time, since a recount leaves too little stack for add_held and add_used.
FUNCTION correct_gauges(__u32 slot, __u32 key, __s64 held, __s64 used) {
  struct Counter* counter;
  for_each_level(counter, slot) {
    const __u64 index = below(afresh(key), kKeys);
    hold_at(counter, slot, index, held, 0);
    add(counter->of[index].used, used);
  }
  return 0;
}

// Adds to what the account holds of a key, and to its unsure claims, where hooks were skipped or its context has ended.
// The account changes last, so a recount that runs meanwhile still takes the excess for a surplus.
FUNCTION correct(struct Account* account, __u32 key, __s64 held, __s64 unsure) {
  if (!account) return 0;
  const bool is_bytes = key == kBytes;
  count_totals(account->leaf, key, is_bytes ? 0 : held, is_bytes ? held : 0);
#define CORRECT(each, size) correct_gauges(account->leaf, each, held, held + unsure)
  for_each_key(key, 1, 0, CORRECT);
  draw(account->leaf, key, held + unsure, 0);
  add(account->held[below(key, kKeys)], held);
  add(account->unsure[below(key, kKeys)], unsure);
  return 0;
}

FUNCTION is_limited(__u32 slot) {
  const struct Counter* counter;
  for_each_level(counter, slot) {
    if (counter->is_limited) return true;
  }
  return false;
}

FUNCTION is_within(__u32 slot, __u32 top) {
  const struct Counter* counter;
  for_each_level(counter, slot) {
    if (slot == top) return true;
  }
  return false;
}
