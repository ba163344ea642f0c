// The kernel can skip a hook. So whatever is doubted is counted again, from the kernel's own table of handles.
#pragma once

#include "bpf/accounts.h"

struct Tally {
  __u32 account;
  __u32 objects[kKeys];
  __s64 bytes;
};

FUNCTION count_object(struct Tally* tally, __u64 object) {
  struct Charge charge = {};
  struct Account* account = tally ? account_at(tally->account) : 0;
  if (!account || ufile_of(object) != account->ufile) return 0;
  const bool has_record = charge_of(tally->account, account, object, &charge);
  // An MR that is older than the meter cannot be pinned if the process has not pinned so much.
  if (!has_record && account->adopted_bytes >= 0 && tally->bytes + charge.bytes > account->adopted_bytes) {
    if (charge.bytes != 0) keep_record(tally->account, object, charge.kind, 0);
    charge.bytes = 0;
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

// Each call that overlapped the count may have changed it by one, so only a larger difference is an error.
// `settled` is how many calls had ended when the count began.
FUNCTION correct(struct Account* account, __u32 key, __s64 counted, __u64 settled) {
  if (!account) return 0;
  __s64* held = &account->held[below(key, kKeys)];
  const __s64 before = ONCE(*held);
  const __s64 slack = ONCE(account->begun) - settled;
  __s64 error = counted - before;
  if (key == kBytes && slack != 0) return 0;
  error = error > slack ? error - slack : error < -slack ? error + slack : 0;
  if (error == 0 || !account->is_open || !swap_if(*held, before, before + error)) return 0;
  struct Change change = {.kind = key, .used_objects = error, .held_objects = error};
  if (key == kBytes) change = (struct Change){.used_bytes = error, .held_bytes = error};
  count_created(account, &change);
  return change_path(account->leaf, &change);
}

// The caller has a reference.
FUNCTION recount(__u32 slot) {
  struct Account* account = account_at(slot);
  struct Tally tally = {slot};
  if (!account || !account->is_open) return 0;
  // A call adds to `running` before `begun`, so this can only be too low.
  const __u64 begun = ONCE(account->begun);
  const __u64 settled = begun - ONCE(account->running);
  const __u64 epoch = shared.gate_epoch;
  if (begun == settled) adopt_context(account);
  const bool was_doubted = swap(account->is_doubted, false);
  const __u64 chunks = account->context ? chunks_in(account->ufile + constants.layout.file_handles) : 0;
  bpf_loop(chunks < 1 << 23 ? chunks : 1 << 23, count_chunk, &tally, 0);
  if (has_ended(account)) return end_account(slot);
  for (int key = 0; key < kObjects; ++key) correct(account, key, tally.objects[key], settled);
  correct(account, kUar, tally.objects[kUar], settled);
  correct(account, kBytes, tally.bytes, settled);
  account->adopted_bytes = -1;
  if (ONCE(account->begun) == settled) {
    account->gate_epoch = epoch;
  } else if (was_doubted) {
    account->is_doubted = true;
  }
  return 0;
}

// With no gates, whole commands can pass unseen.
static __always_inline bool is_doubted(const struct Account* account) {
  return account->is_doubted || account->gate_epoch != shared.gate_epoch;
}

// Other threads can keep a recount from being exact, so an account spends a tenth of its time on these at most.
static __always_inline void recount_in_passing(__u32 slot, struct Account* account) {
  const __u64 start = bpf_ktime_get_ns();
  if (start < account->next_recount) return;
  recount(slot);
  account->next_recount = is_doubted(account) ? start + 10 * (bpf_ktime_get_ns() - start) : 0;
}

// Returns what is left of the call's claim, and its references.
FUNCTION settle(struct Call* call, __u64 ticket, __u32 was_missed) {
  if (!call) return 0;
  const __u32 slot = call->account;
  const __u32 kind = call->command.kind;
  const __u32 action = call->command.action;
  const bool is_claimed = call->is_claimed;
  const __s64 bytes = call->claimed_bytes;
  const bool is_done = call->is_done;
  struct Account* account = account_at(slot);
  if (!account || ticket == 0 || !swap_if(call->ticket, ticket, 0)) return 0;
  if (is_claimed) return_claim(account->leaf, kind, action != kReregister, bytes);
  if (was_missed && action != kPass && !is_done) account->is_doubted = true;
  if (action != kPass) add(account->running, -1);
  struct Node* guard = node_at(account->guard);
  if (guard) add(guard->guard.taken[kCallTable], -1);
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
  if (shared.far_calls != 0) bpf_for_each_map_elem(&far_calls, sweep_call, 0, 0);
}

struct Review {
  __u32 first;
  __u32 top;  // only the accounts below this node, and only those in doubt; or 0 for all
  __u32 has_calls;
  __u32 doubts_all;
};

static long review_account(__u32 index, struct Review* review) {
  const __u32 slot = review->first + index;
  struct Account* account = account_at(slot);
  if (!account || !account->is_open || (review->top && !is_within(account->leaf, review->top))) return 0;
  if (account->running != 0) review->has_calls = true;
  if (review->doubts_all) account->is_doubted = true;
  if (review->top && !is_doubted(account) && !has_ended(account)) return 0;
  if (!hold((struct Word*)&account->refs)) return 0;
  recount(slot);
  put_account(slot);
  return 0;
}

// Before a refusal, makes sure of what the node holds. Among very many accounts, it spends a tenth of the time at most.
static __always_inline void review_node(__u32 slot) {
  const __u32 kFewAccounts = 256;
  struct Review review = {.top = slot};
  struct Node* node = node_at(slot);
  const __u64 start = bpf_ktime_get_ns();
  if (!node || (shared.accounts_end > kFewAccounts && start < node->next_review)) return;
  // A command that both the gate and the hooks have skipped leaves no trace.
  const bool is_due = start >= node->next_review;
  review.doubts_all = constants.gates_can_be_skipped && is_due;
  bpf_loop(shared.accounts_end, review_account, &review, 0);
  review.doubts_all = false;
  if (review.has_calls) {
    sweep();
    bpf_loop(shared.accounts_end, review_account, &review, 0);
  }
  const __u64 spent = bpf_ktime_get_ns() - start;
  if (is_due) node->next_review = start + 10 * (spent < 10000000 ? spent : 10000000);
}
