// The kernel can skip a hook. So whatever is doubted is counted again, from the kernel's own table of handles.
#pragma once

#include "bpf/accounts.h"
#include "bpf/threads.h"

struct Tally {
  __u32 account;
  __u32 main;
  __u32 objects[kKeys];
  __s64 bytes;
};

FUNCTION count_object(struct Tally* tally, __u64 object) {
  struct Charge charge = {};
  struct Account* account = tally ? account_at(tally->account) : 0;
  if (!account || ufile_of(object) != account->ufile) return 0;
  charge_of(tally->main, object, &charge);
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

static long count_chunk(__u32 number, struct Tally* tally) {
  struct Chunk chunk = {};
  const struct Account* account = account_at(tally->account);
  if (!account || !find_chunk(account->ufile + constants.layout.file_handles, number, &chunk)) return 0;
  for (int index = 0; index < kChunk; ++index) {
    const __u64 object = object_in(&chunk, index);
    if (object) count_object(tally, object);
  }
  return 0;
}

// What is counted and was not found, where calls that ran meanwhile kept a recount from being sure.
struct Surplus {
  __s64 objects;
  __s64 bytes;
};

// Each call that overlapped the count may have changed it by one, so only a larger difference is an error.
// `settled` is how many calls had ended when the count began. The caller has set `is_correcting`.
FUNCTION correct(struct Account* account, __u32 key, __s64 counted, __u64 settled) {
  if (!account) return 0;
  __s64* held = &account->held[below(key, kKeys)];
  __s64* unsure = &account->unsure[below(key, kKeys)];
  const __s64 before = ONCE(*held);
  const __s64 claimed = ONCE(*unsure);
  const __s64 slack = ONCE(main_of(account)->begun) - settled;
  if (key == kBytes && slack != 0) return 0;
  __s64 error = counted - before;
  error = error > slack ? error - slack : error < -slack ? error + slack : 0;
  const __s64 unfound = counted + slack - before - error;
  const __s64 returned = claimed <= unfound ? 0 : unfound > 0 ? claimed - unfound : claimed;
  if ((error | returned) == 0 || !account->is_open) return 0;
  add(*held, error);
  add(*unsure, -returned);
  struct Change change = change_of(key, error - returned, error);
  return post(account->leaf, &change);
}

FUNCTION find_surplus(const struct Account* account, const struct Tally* tally, struct Surplus* surplus) {
  if (!account || !tally || !surplus) return 0;
  __s64 objects = account->held[kUar] + account->unsure[kUar] - tally->objects[kUar];
  for (int key = 0; key < kObjects; ++key) objects += account->held[key] + account->unsure[key] - tally->objects[key];
  const __s64 bytes = account->held[kBytes] + account->unsure[kBytes] - tally->bytes;
  if (objects > 0) surplus->objects += objects;
  if (bytes > 0) surplus->bytes += bytes;
  return 0;
}

// With no gates, whole commands can pass unseen.
static __always_inline bool is_doubted(struct Account* account) {
  return account->doubts_cleared != main_of(account)->doubts || account->gate_epoch != shared.gate_epoch;
}

// The caller has a reference. `surplus` may be null.
FUNCTION recount(__u32 slot, struct Surplus* surplus) {
  struct Account* account = account_at(slot);
  if (!account || !account->is_open) return 0;
  struct Tally tally = {slot, account->main ? account->main : slot};
  const struct Account* main = main_of(account);
  // A call adds to `running` before `begun`, so this can only be too low.
  const __u64 begun = ONCE(main->begun);
  const __u64 settled = begun - ONCE(main->running);
  const __u64 epoch = shared.gate_epoch;
  if (begun == settled) adopt_context(account);
  const __u64 doubts = ONCE(main->doubts);
  const __u64 chunks = account->context ? chunks_in(account->ufile + constants.layout.file_handles) : 0;
  loop(chunks < 1 << 23 ? chunks : 1 << 23, count_chunk, &tally);
  if (has_ended(account)) return end_account(slot);
  if (!swap_if(account->is_correcting, 0, 1)) return 0;
  for (int key = 0; key < kObjects; ++key) correct(account, key, tally.objects[key], settled);
  correct(account, kUar, tally.objects[kUar], settled);
  correct(account, kBytes, tally.bytes, settled);
  account->adopted_bytes = -1;
  if (ONCE(main->begun) == settled) {
    account->gate_epoch = epoch;
    account->doubts_cleared = doubts;
  } else if (account->doubts_cleared < doubts) {
    find_surplus(account, &tally, surplus);
  }
  swap(account->is_correcting, 0);
  return 0;
}

// Other threads can keep a recount from being exact, so an account spends a tenth of its time on these at most.
static __always_inline void recount_in_passing(__u32 slot) {
  struct Account* account = account_at(slot);
  if (!account || !is_doubted(account)) return;
  const __u64 start = bpf_ktime_get_ns();
  if (start < account->next_recount) return;
  recount(slot, 0);
  account->next_recount = main_of(account)->running != 0 ? start + 10 * (bpf_ktime_get_ns() - start) : 0;
}

// A create whose end was missed has probably made something, so its claim stands until a recount.
FUNCTION give_up_claim(__u32 slot, __u32 kind, __s32 objects, __s64 bytes, __u32 was_missed) {
  struct Account* payer = account_at(slot);
  if (!payer) return 0;
  if (was_missed && kind == kContexts) adopt_context(payer);
  if (!was_missed || kind == kContexts || !payer->is_open) return return_claim(payer->leaf, kind, objects, bytes);
  add(payer->unsure[below(kind, kKeys)], objects);
  add(payer->unsure[kBytes], bytes);
  return 0;
}

// Returns what is left of the call's claim, and its references.
FUNCTION settle(struct Call* call, __u64 ticket, __u32 was_missed) {
  if (!call) return 0;
  const __u32 slot = call->account;
  const __u32 payer = call->payer;
  const __u32 kind = call->command.kind;
  const __u32 action = call->command.action;
  const bool is_claimed = call->is_claimed;
  const __s64 bytes = call->claimed_bytes;
  const bool is_done = call->is_done;
  struct Account* account = account_at(slot);
  if (!account || ticket == 0 || !swap_if(call->ticket, ticket, 0)) return 0;
  if (is_claimed) give_up_claim(payer, kind, action != kReregister, bytes, was_missed);
  if (was_missed && action != kPass && !is_done) doubt(account);
  if (action != kPass) add(account->running, -1);
  if (payer != slot) put_account(payer);
  return put_account(slot);
}

// The registers that a system call came in with stay as they are until it returns.
#define fingerprint(read) (read(RESULT) * 0x9e3779b97f4a7c15 + read(ARGUMENT_2) * 0xc2b2ae3d27d4eb4f + read(CALLER))

// The call can end, and another take its place, between any two reads here. Only a dead thread's call stays still.
static long sweep_call(void* map, void* key, struct Call* call, void* unused) {
  const __u64 ticket = ONCE(call->ticket);
  const __u64 thread = ONCE(call->thread);
  const struct task_struct* task = TASK(ONCE(call->task));
  const struct pt_regs* registers = (void*)call->registers;
  if (!task || thread == 0 || thread != ONCE(call->thread)) return 0;  // it is free, or changing hands
  const bool has_died = READ(task, pid) != (__u32)thread || READ(task, exit_state) != 0;
#define READ_SAVED(name) READ(registers, name)
  if (has_died || fingerprint(READ_SAVED) != call->fingerprint) settle(call, ticket, true);
  if (has_died) remove_call(call, (__u64)task);
  return 0;
}

// Settles each call whose thread has left it unseen.
static __always_inline void sweep(void) {
  bpf_for_each_map_elem(&near_calls, sweep_call, 0, 0);
  if (shared.taken[kCallTable] != 0) bpf_for_each_map_elem(&far_calls, sweep_call, 0, 0);
}

struct Review {
  __u32 first;
  __u16 top;  // only the accounts below this node, and only those in doubt; or 0 for all
  __u16 has_calls;
  struct Surplus surplus;
};

static long review_account(__u32 index, struct Review* review) {
  const __u32 slot = review->first + index;
  struct Account* account = account_at(slot);
  if (!account || !account->is_open || (review->top && !is_within(account->leaf, review->top))) return 0;
  if (main_of(account)->running != 0) review->has_calls = true;
  if ((review->top && !is_doubted(account) && !has_ended(account)) || !hold_account(slot)) return 0;
  recount(slot, &review->surplus);
  put_account(slot);
  return 0;
}

// Before a refusal, makes sure of what the node `top` holds.
static __always_inline void review_node(struct Review* review) {
  loop(shared.accounts_end, review_account, review);
  if (!review->has_calls) return;
  sweep();
  review->surplus = (struct Surplus){};
  loop(shared.accounts_end, review_account, review);
}
