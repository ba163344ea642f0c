// The kernel can skip a hook. So whatever is doubted is counted again, from the kernel's own table of handles.
//
// A recount takes no lock. Each call that overlaps it may change the truth by one object, so it corrects an account
// only as far as it is sure. It clears the doubt only if no call overlapped it.
#pragma once

#include "bpf/calls.h"

struct Tally {
  __u16 account;
  __u16 main;
  __u32 chunks : 31;      // of handles, that are still to count
  __u32 may_correct : 1;  // no other recount of the account is doing so
  // As they stood before the count:
  __u64 settled;  // calls that had ended
  __u32 doubts;
  __u32 gate_epoch;
  __u32 objects[kKeys];
  __s64 bytes;
};

FUNCTION count_object(struct Tally* tally, const struct Chunk* chunk, __u64 index) {
  struct Charge charge = {};
  const __u64 object = chunk ? object_in(chunk, index) : 0;
  struct Account* account = tally && object ? account_at(tally->account) : 0;
  if (!account || ufile_of(object) != account->ufile) return 0;
  charge_of(main_of(account), tally->main, object, &charge);
  if (charge.account != tally->account) return 0;
  // An MR that is older than the meter cannot be pinned if the process has not pinned so much.
  if (!charge.has_record && account->adopted_bytes >= 0 && tally->bytes + charge.bytes > account->adopted_bytes) {
    const bool has_bytes = charge.bytes != 0;
    charge.bytes = 0;
    if (has_bytes) keep_record(object, &charge);
  }
  ++tally->objects[below(charge.kind, kKeys)];
  tally->bytes += charge.bytes;
  return 0;
}

LOOP_BODY(count_chunk, struct Tally* tally) {
  struct Chunk chunk = {};
  const struct Account* account = account_at(tally->account);
  if (!account || tally->chunks == 0) return true;
  if (!find_chunk(handles_of(account), --tally->chunks, &chunk)) return 0;
  NOT_UNROLLED for (int index = 0; index < kChunk; ++index) count_object(tally, &chunk, index);
  return 0;
}

INLINE __s64 clamp(__s64 value, __s64 least, __s64 most) { return value < least ? least : value > most ? most : value; }

// Brings a key of the account within reach of what was counted. What is left in doubt is added to `surplus`.
FUNCTION reconcile(const struct Tally* tally, __u32 key, struct Amount* surplus) {
  struct Account* account = tally ? account_at(tally->account) : 0;
  if (!account) return 0;
  const __s64 counted = key == kBytes ? tally->bytes : tally->objects[below(key, kKeys)];
  const __s64 held = ONCE(account->held[below(key, kKeys)]);
  const __s64 unsure = ONCE(account->unsure[below(key, kKeys)]);
  const __s64 overlaps = ONCE(main_of(account)->begun) - tally->settled;
  __s64 new_held = held;
  __s64 new_unsure = unsure;
  // One call can change the bytes by any amount.
  if (tally->may_correct && (key != kBytes || overlaps == 0)) {
    new_held = clamp(held, counted - overlaps, counted + overlaps);
    new_unsure = clamp(unsure, 0, counted + overlaps - new_held);
  }
  if ((new_held != held || new_unsure != unsure) && account->is_open) {
    correct(account, key, new_held - held, new_unsure - unsure);
  }
  const __s64 unfound = new_held + new_unsure - counted;
  if (surplus && unfound > 0 && key == kBytes) surplus->bytes += unfound;
  if (surplus && unfound > 0 && key != kBytes) surplus->objects += unfound;
  return 0;
}

// With no gates, whole commands can pass unseen.
INLINE bool is_doubted(struct Account* account) {
  return account->doubts_cleared != main_of(account)->doubts || account->gate_epoch != shared.gate_epoch;
}

FUNCTION begin_tally(struct Tally* tally) {
  struct Account* account = tally ? account_at(tally->account) : 0;
  if (!account) return 0;
  const struct Account* main = main_of(account);
  tally->main = account->main ? account->main : tally->account;
  // In the other order from begin_change(), so `settled` can only be too low.
  const __u64 begun = ONCE(main->begun);
  tally->settled = begun - ONCE(main->running);
  tally->gate_epoch = shared.gate_epoch;
  tally->doubts = ONCE(main->doubts);
  return 0;
}

// The caller has a reference. `surplus`, which may be null, gains what is counted and may not exist.
FUNCTION recount(__u32 slot, struct Amount* surplus) {
  struct Account* account = account_at(slot);
  struct Tally tally = {slot};
  if (!account || !account->is_open) return 0;
  // In this order, so that the context is not a later file's, nor one that its call is about to count.
  if (context_of(account->ufile) != 0 && ONCE(account->running) == 0 && ONCE(account->is_open)) adopt_context(account);
  begin_tally(&tally);
  tally.chunks = account->context ? chunks_in(handles_of(account)) : 0;
  NOT_UNROLLED for (int rounds = 0; rounds < 8 && tally.chunks != 0; ++rounds) loop(count_chunk, &tally);
  if (has_ended(account)) return end_account(slot);
  if (tally.chunks != 0) return 0;  // it has over 16 million handles, which is more than any device gives
  tally.may_correct = swap_if(account->is_correcting, 0, 1);
  if (account->doubts_cleared == tally.doubts) surplus = 0;
  NOT_UNROLLED for (__u32 key = 0; key < kKeys; ++key) {
    if (is_kind(key) || key == kBytes) reconcile(&tally, key, surplus);
  }
  if (!tally.may_correct) return 0;
  account->adopted_bytes = -1;
  if (ONCE(main_of(account)->begun) == tally.settled) {
    account->gate_epoch = tally.gate_epoch;
    account->doubts_cleared = tally.doubts;
  }
  swap(account->is_correcting, 0);
  return 0;
}

// Other threads can keep a recount from being exact, so an account spends a tenth of its time on these at most.
FUNCTION recount_in_passing(__u32 slot) {
  struct Account* account = account_at(slot);
  const __u64 start = bpf_ktime_get_ns();
  if (!account || start < account->next_recount) return 0;
  recount(slot, 0);
  account->next_recount = main_of(account)->running != 0 ? start + 10 * (bpf_ktime_get_ns() - start) : 0;
  return 0;
}

// A recount of many accounts.
struct Review {
  __u16 first;
  __u16 end;
  __u16 top;  // only the accounts below this counter, and only those in doubt; or 0 for all
  __u16 has_calls;
  struct Amount surplus;
};

LOOP_BODY(review_account, struct Review* review) {
  const __u32 slot = review->first + *turn;
  if (slot >= review->end) return true;
  struct Account* account = account_at(slot);
  if (!account || account->refs == 0 || (review->top && !is_within(account->leaf, review->top))) return 0;
  // A call's claim outlasts its account's end.
  if (main_of(account)->running != 0) review->has_calls = true;
  if ((review->top && !is_doubted(account) && !has_ended(account)) || !hold_account(slot)) return 0;
  recount(slot, &review->surplus);
  put_account(slot);
  return 0;
}

// Before a refusal, makes sure of what the counter `top` holds.
INLINE void review_counter(struct Review* review) {
  review->end = shared.accounts_end;
  loop(review_account, review);
  if (!review->has_calls) return;
  sweep();
  review->surplus = (struct Amount){};
  loop(review_account, review);
}
