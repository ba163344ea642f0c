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

// One key, from the counter in `slot` up to the root. The verifier follows each branch at each level, so these loops
// have as few as can be.

// 1 or 0, with no branch.
INLINE __u64 is_above(__s64 value, __s64 limit) {
  __u64 room = (__u64)limit - above_zero(value);
  keep_as_written(room);
  return room >> 63;
}

// Notes the first limit that has no room for `size` more.
FUNCTION find_full(__u32 slot, __u32 key, __s64 size, struct Breach* full) {
  const struct Counter* counter;
  __u32 may_use_reserve = 0;
  if (!full) return 0;
  for_each_level(counter, slot) {
    const struct Gauge* gauge = &counter->of[below(key, kKeys)];
    const __s64 limit = gauge->limits[(may_use_reserve |= counter->may_use_reserve) & 1];
    if (ONCE(gauge->used) + size <= limit) continue;
    note_breach(full, (struct Breach){slot, key, counter->depth, false, limit, gauge->held});
    break;
  }
  return 0;
}

// Adds it all the way. Returns whether that has passed a limit by more than `leeway`.
FUNCTION add_used(__u32 slot, __u32 key, __s64 size, __s64 leeway) {
  struct Counter* counter;
  __u32 may_use_reserve = 0;
  __u64 has_passed = 0;
  for_each_level(counter, slot) {
    struct Gauge* gauge = &counter->of[below(key, kKeys)];
    const __s64 limit = gauge->limits[(may_use_reserve |= counter->may_use_reserve) & 1];
    has_passed |= is_above(add(gauge->used, size) - leeway, limit);
  }
  return has_passed;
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

// Raises the peaks, and notes an observed limit that is passed.
FUNCTION add_held(__u32 slot, __u32 key, __s64 size, struct Breach* observed) {
  struct Counter* counter;
  for_each_level(counter, slot) {
    struct Gauge* gauge = &counter->of[below(key, kKeys)];
    const __s64 held = add(gauge->held, size);
    if (is_above(held, gauge->peak) | is_above(held, gauge->observed_limit)) note_high(slot, key, held, size, observed);
  }
  return 0;
}

// `held` goes first. Else the next holder of the room could be counted beside this one, and set a peak above the limit.
FUNCTION take_away(__u32 slot, __u32 key, __s64 held, __s64 used) {
  struct Counter* counter;
  for_each_level(counter, slot) {
    struct Gauge* gauge = &counter->of[below(key, kKeys)];
    add(gauge->held, -held);
    add(gauge->used, -used);
  }
  return 0;
}

// An amount, under each of the keys that it counts in.

INLINE bool is_kind(__u32 key) { return kKinds >> key & 1; }

// Runs `step(key, size)` for each. A doorbell page counts in kOther too.
#define for_each_key(amount, step)                                    \
  do {                                                                \
    if ((amount)->objects != 0) {                                     \
      step((amount)->kind, (amount)->objects);                        \
      if ((amount)->kind == kUar) step(kOther, (amount)->objects);    \
      if (is_kind((amount)->kind)) step(kObjects, (amount)->objects); \
    }                                                                 \
    if ((amount)->bytes != 0) step(kBytes, (amount)->bytes);          \
  } while (0)

// The same for the tables that it takes entries of. No table of `other` has a size.
#define for_each_table(amount, step)                                                                 \
  do {                                                                                               \
    if ((amount)->objects != 0 && (amount)->kind != kOther) step((amount)->kind, (amount)->objects); \
    if ((amount)->bytes != 0) step(kBytes, (amount)->bytes);                                         \
  } while (0)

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
FUNCTION cancel(__u32 leaf, const struct Amount* claimed) {
  if (!claimed) return 0;
#define CANCEL(key, size) take_away(leaf, key, 0, size)
#define GIVE_BACK(key, size) draw(leaf, key, -(size))
  for_each_key(claimed, CANCEL);
  for_each_table(claimed, GIVE_BACK);
  return 0;
}

enum ClaimResult { kClaimed, kFull };

// Takes room for `amount`, or else takes nothing and says in `full` which limit has none.
// The spare objects and bytes are counted and may not exist, so the claim gets the benefit of the doubt.
//
// Looking first keeps a job that spins at its limit from touching the gauges that it shares with others. Adding and
// then comparing lets no two racers have the last place. A loser steps back and looks again, since all may have lost.
FUNCTION claim(__u32 leaf, const struct Amount* amount, __s64 spare_objects, __s64 spare_bytes, struct Breach* full) {
  if (!amount || !full) return kFull;
#define LEEWAY(key) ((key) == kBytes ? spare_bytes : spare_objects)
#define LOOK(key, size) find_full(leaf, key, (size)-LEEWAY(key), full)
#define TAKE(key, size) has_lost |= add_used(leaf, key, size, LEEWAY(key))
#define LOOK_AGAIN(key, size) find_full(leaf, key, -LEEWAY(key), full)
#define LOOK_AT_POOL(key, size) find_empty_pool(leaf, key, (size)-LEEWAY(key), false, full)
#define DRAW(key, size) has_lost |= draw(leaf, key, size)
#define LOOK_AT_POOL_AGAIN(key, size) LOOK_AT_POOL(key, 0)
  NOT_UNROLLED for (int tries = 0; tries < 8; ++tries) {
    __u32 has_lost = false;
    full->counter = 0;
    if (shared.has_pools) for_each_table(amount, LOOK_AT_POOL);
    for_each_key(amount, LOOK);
    if (full->counter != 0) break;
    for_each_key(amount, TAKE);
    for_each_table(amount, DRAW);
    // A rival that has stepped back already has left the place to us.
    if (!has_lost) return kClaimed;
    for_each_table(amount, LOOK_AT_POOL_AGAIN);
    for_each_key(amount, LOOK_AGAIN);
    if (full->counter == 0) return kClaimed;
    cancel(leaf, amount);
  }
  return kFull;
}

enum CommitResult { kWithinLimits, kOverrun };

// Takes room whether there is any or not.
FUNCTION force(__u32 leaf, const struct Amount* amount) {
  __u32 has_passed = false;
  if (!amount) return kWithinLimits;
#define FORCE(key, size) has_passed |= add_used(leaf, key, size, 0)
#define OVERDRAW(key, size) has_passed |= draw(leaf, key, size) && !may_use_reserve(leaf)
  for_each_key(amount, FORCE);
  for_each_table(amount, OVERDRAW);
  return has_passed ? kOverrun : kWithinLimits;
}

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
  const enum CommitResult result = grows ? force(account->leaf, &unclaimed) : kWithinLimits;
#define HOLD(key, size) add_held(account->leaf, key, size, observed)
  for_each_key(made, HOLD);
#define OBSERVE(key, size) \
  if ((size) > 0) find_empty_pool(account->leaf, key, 0, true, observed)
  if (shared.has_observed_pools) for_each_table(made, OBSERVE);
  if (unclaimed.bytes < 0) {
    take_away(account->leaf, kBytes, 0, -unclaimed.bytes);
    draw(account->leaf, kBytes, unclaimed.bytes);
  }
  return result;
}

// The kernel has destroyed `gone`.
INLINE void release(struct Account* account, const struct Amount* gone) {
  add(account->held[below(gone->kind, kKeys)], -gone->objects);
  if (gone->bytes != 0) add(account->held[kBytes], -gone->bytes);
  count_totals(account->leaf, gone->kind, -gone->objects, -gone->bytes);
#define RELEASE(key, size) take_away(account->leaf, key, size, size)
#define RETURN(key, size) draw(account->leaf, key, -(size))
  for_each_key(gone, RELEASE);
  for_each_table(gone, RETURN);
}

// Adds to what the account holds of a key, and to its unsure claims, where hooks were skipped or its context has ended.
// The account changes last, so a recount that runs meanwhile still takes the excess for a surplus.
FUNCTION correct(struct Account* account, __u32 key, __s64 held, __s64 unsure) {
  if (!account) return 0;
  count_totals(account->leaf, key, key == kBytes ? 0 : held, key == kBytes ? held : 0);
#define CORRECT(key, size) (add_held(account->leaf, key, held, 0), take_away(account->leaf, key, 0, -held - unsure))
  for_each_key(&((struct Amount){key, 1}), CORRECT);
  if (key != kOther) draw(account->leaf, key, held + unsure);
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
