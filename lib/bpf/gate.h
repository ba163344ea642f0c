// The gate decides whether a command may enter ib_uverbs, and claims room for what it will make.
#pragma once

#include "bpf/calls.h"

enum { kRefusedForGood = kMaxNodes };

// Returns 1 if the gate must judge the command, and then the entry has its main account.
// `gate` is the bit of this copy.
FUNCTION approach(struct Entry* entry, __u32 gate) {
  if (!entry || ONCE(shared.is_disabled) || !is_in_charge(entry->thread) || !constants.layout.is_known) return 0;
  struct Call* call = find_call(entry->thread);
  // Another copy has judged it. If this one has seen it too, that was in an earlier system call.
  if (call && has_passed_gate(call, entry->argument) && !(call->gates & gate)) {
    call->gates |= gate;
    return 0;
  }
  if (call) drop_call(entry->thread, true);
  entry->holding.can_refuse = true;
  entry->account = get_account(&entry->holding);
  recount_in_passing(entry->account);
  return entry->account != 0 ? 1 : entry->holding.is_refused ? -ENOMEM : 0;
}

// Another device's memory is no ordinary mapping. While the mappings are being changed, nothing can be seen.
FUNCTION may_be_peer(__u64 address) {
  const __u64 kAccessible = 3;  // VM_READ, VM_WRITE
  struct Area area = {};
  const long result = bpf_find_vma(bpf_get_current_task_btf(), address, look_at_area, &area, 0);
  if (result != 0) return result == -ENOENT || constants.sees_peers;
  return (area.flags & kDeviceMemory) != 0 || (area.flags & kAccessible) == 0;
}

// Returns whether the payer is limited. The entry then has it too.
FUNCTION prepare(struct Entry* entry, struct Command* command) {
  if (!entry || !command) return false;
  choose_payer(entry, command);
  if (entry->payer != entry->account) recount_in_passing(entry->payer);
  const struct Account* payer = account_at(entry->payer);
  if (!payer || !is_limited(payer->leaf)) return false;
  // Once such a range has turned out to be host memory and broken a limit, all are claimed.
  const struct Node* guard = node_at(payer->guard);
  const bool has_range = bytes_to_pin(command) != 0 && (command->action == kCreate || command->new_range);
  command->may_be_peer = has_range && !(guard && guard->guard.has_overrun) && may_be_peer(command->start);
  return true;
}

FUNCTION refuse_unsupported(__u32 slot) {
  const struct Account* payer = account_at(slot);
  if (!payer) return 0;
  struct Failure failure = {kFailed, EOPNOTSUPP, slot, payer->leaf, payer->guard, 0, {.key = kOther}};
  report_failure(&failure, 0);
  return -EOPNOTSUPP;
}

FUNCTION refuse_if_shut_out(__u32 slot) {
  const struct Account* payer = account_at(slot);
  const struct Node* node = payer ? node_at(payer->guard) : 0;
  if (!node || node->guard.rewrites < rewrites_to_close()) return 0;
  const struct Breach breach = {payer->guard, kOther};
  report_breach(slot, kShutOut, &breach, 0);
  return -ENOMEM;
}

FUNCTION refuse_if_any_is_full(__u32 slot) {
  const struct Account* payer = account_at(slot);
  struct Change look = {};
  if (payer) climb(payer->leaf, find_full_at, &look);
  if (look.breach.node == 0) return 0;
  report_breach(slot, kRefused, &look.breach, 0);
  return -ENOMEM;
}

// The checks of a limited workload that are not about its limits. Returns 0 or an errno below 0.
FUNCTION check_guard(const struct Entry* entry, const struct Command* command) {
  const struct Account* payer = entry ? account_at(entry->payer) : 0;
  if (!payer || !command) return 0;
  // writev and io_uring would run many commands for one check. libibverbs uses neither.
  if (command->by_write && entry->argument == 0) return refuse_unsupported(entry->payer);
  // Any command can be rewritten, so destroys are refused too.
  if (refuse_if_shut_out(entry->payer)) return -ENOMEM;
  const bool may_need_record = payer->main != 0 || command->is_devx || command->kind == kOther ||
                               (command->kind == kMr && (bytes_to_pin(command) == 0 || command->may_be_peer));
  if (command->action == kCreate && may_need_record && !has_share(payer->guard, kRecordTable, kUsualWeight)) {
    report_no_share(payer->leaf, payer->guard, kRecordTable, command->kind);
    return -ENOMEM;
  }
  // Most unknown commands make nothing, so they pass until one has broken a limit.
  const struct Node* guard = node_at(payer->guard);
  return command->action == kUnknown && guard && guard->guard.has_overrun ? refuse_if_any_is_full(entry->payer) : 0;
}

// Returns 0 or an errno below 0. The thread has a call if it is 0 and the command is counted.
FUNCTION admit(struct Entry* entry, const struct Command* command, __u32 is_bound, __u32 gate) {
  if (!entry || !command) return 0;
  int verdict = entry->holding.is_refused ? -ENOMEM : is_bound ? check_guard(entry, command) : 0;
  if (verdict == 0 && begin_call(entry, command)) {
    struct Call* call = find_call(entry->thread);
    if (call) call->gates = gate;
    return 0;
  }
  const struct Account* payer = account_at(entry->payer);
  if (verdict == 0 && is_bound && payer) {
    report_no_share(payer->leaf, payer->guard, kCallTable, command->kind);
    verdict = -ENOMEM;
  }
  put_entry(entry);
  return verdict;
}

FUNCTION refuse(__u32 slot, const struct Breach* breach, __s64 bytes) {
  const __u32 kKill = 9;
  const struct Account* payer = account_at(slot);
  const __u32 most = payer ? terminate_after(payer->leaf) : 0;
  const bool ends = most != 0 && lengthen_streak() >= most && bpf_send_signal(kKill) == 0;
  return report_breach(slot, ends ? kTerminated : kRefused, breach, bytes);
}

// Claims what the thread's call asks for, and returns 0. Else it returns the node whose limit that meets, for review.
// After a review the claim gets the benefit of the doubt, and a limit that was covered by it refuses for good.
FUNCTION claim(__u64 thread, const struct Review* review, __u32 is_last) {
  struct Call* call = current_call(thread);
  const struct Account* payer = call ? account_at(call->payer) : 0;
  if (!payer) return 0;
  const struct Command* command = &call->command;
  if (command->action != kCreate && command->action != kOpen && command->action != kReregister) return 0;
  const __s64 growth = command->may_be_peer ? 0 : bytes_to_pin(command) - call->old_bytes;
  struct Change change = {.kind = command->kind, .used_objects = command->action != kReregister};
  change.used_bytes = call->claimed_bytes = growth > 0 ? growth : 0;
  if (review) {
    change.object_leeway = review->surplus.objects < 255 ? review->surplus.objects : 255;
    change.byte_leeway = review->surplus.bytes;
  }
  if ((call->is_claimed = take_claim(payer->leaf, &change))) return 0;
  if (!review || (!is_last && !is_within(change.breach.node, review->top))) return change.breach.node;
  refuse(call->payer, &change.breach, call->claimed_bytes);
  return kRefusedForGood;
}

// A call that waits for its claim has changed nothing, and must not keep its own file from being recounted.
FUNCTION pause_call(__u64 thread, __s64 sign) {
  const struct Call* call = current_call(thread);
  struct Account* account = call ? account_at(call->account) : 0;
  if (!account) return 0;
  add(account->running, -sign);
  if (sign < 0) add(account->begun, 1);
  return 0;
}

static __always_inline int pass_gate(struct Entry* entry, struct Command* command, __u32 gate) {
  const int verdict = admit(entry, command, prepare(entry, command), gate);
  __u32 full = verdict == 0 ? claim(entry->thread, 0, 0) : 0;
  // Room at one limit may only bring the claim up against another, further out.
  _Pragma("nounroll") for (int left = 3; full != 0 && full != kRefusedForGood; --left) {
    if (left == 0) break;
    struct Review review = {.top = full};
    pause_call(entry->thread, 1);
    review_node(&review);
    pause_call(entry->thread, -1);
    full = claim(entry->thread, &review, left == 1);
  }
  if (full == 0) return verdict;
  drop_call(entry->thread, false);
  return -ENOMEM;
}
