// The gate decides whether a command may enter ib_uverbs, and claims room for what it will make.
#pragma once

#include "bpf/hooks.h"
#include "bpf/parts.h"
#include "bpf/recount.h"

// What the system call returns.
enum Verdict { kAdmit = 0, kRefuse = -ENOMEM, kUnsupported = -EOPNOTSUPP };

// Whether this copy of the gate, whose bit is `gate`, is the one to judge the thread's command.
INLINE bool must_judge(const struct Entry* entry, __u32 gate) {
  if (ONCE(shared.is_disabled) || !is_in_charge(entry->thread) || !constants.layout.is_known) return false;
  struct Call* call = find_call(entry->thread);
  // If this copy has seen the call too, that was in an earlier system call.
  if (is_admitted(call, entry->argument) && !(call->gates & gate)) {
    call->gates |= gate;
    return false;
  }
  if (call) drop_last_call(entry->thread);
  return true;
}

// Another device's memory is no ordinary mapping, and takes no room in mr_mem. Once such a range has turned out to be
// host memory and broken a limit, the workload claims room for all.
FUNCTION look_for_peer(__u32 workload, struct Command* command) {
  const __u64 kAccessible = 3;  // VM_READ, VM_WRITE
  const struct Counter* counter = counter_at(workload);
  struct Area area = {};
  if (!command || bytes_to_pin(command) == 0 || (command->action != kCreate && !command->new_range)) return false;
  if (counter && counter->workload.has_overrun) return false;
  const long result = find_area(command->start, &area);
  // While the mappings are being changed, nothing can be seen.
  command->may_be_peer = result != 0 ? result == -ENOENT || constants.sees_peers
                                     : (area.flags & kDeviceMemory) != 0 || (area.flags & kAccessible) == 0;
  return command->may_be_peer;
}

INLINE bool may_need_record(const struct Account* payer, const struct Command* command) {
  if (command->action != kCreate && command->action != kReregister) return false;
  return payer->main != 0 || command->is_devx || command->kind == kOther ||
         (command->kind == kMr && (bytes_to_pin(command) == 0 || command->may_be_peer));
}

// writev and io_uring would run many commands for one check. libibverbs uses neither.
INLINE bool is_vectored(const struct Entry* entry) { return entry->command.by_write && entry->argument == 0; }

FUNCTION refuse_if_any_is_full(__u32 slot) {
  const struct Account* payer = account_at(slot);
  struct Breach full = {};
  NOT_UNROLLED for (__u32 key = 0; payer && key < kKeys; ++key) {
    find_full(payer->leaf, &(struct Amount){key, 1}, 1, 1, &full);
  }
  if (full.counter == 0) return kAdmit;
  report_breach(slot, kRefused, &full, 0);
  return kRefuse;
}

// The checks of a limited workload that are not about its limits. Returns a Verdict.
FUNCTION check_workload(const struct Entry* entry) {
  const struct Account* payer = entry ? account_at(entry->payer) : 0;
  if (!payer || !is_limited(payer->leaf)) return kAdmit;
  const struct Counter* counter = counter_at(payer->workload);
  struct Failure failure = {.account = entry->payer, .leaf = payer->leaf, .workload = payer->workload};
  failure.breach.key = kOther;
  if (is_vectored(entry)) {
    failure.kind = kFailed;
    failure.error = EOPNOTSUPP;
    report_failure(&failure, 0);
    return kUnsupported;
  }
  // Any command can be rewritten, so destroys are refused too.
  if (counter && counter->workload.rewrites >= rewrites_to_shut_out()) {
    failure.kind = kShutOut;
    failure.breach.counter = payer->workload;
    report_failure(&failure, 0);
    return kRefuse;
  }
  if (may_need_record(payer, &entry->command) && !has_share(payer->workload, kRecordTable, kUsualWeight)) {
    report_no_share(payer->leaf, payer->workload, kRecordTable, entry->command.kind);
    return kRefuse;
  }
  // Most unknown commands make nothing, so they pass until one has broken a limit.
  const bool is_suspect = entry->command.action == kUnknown && counter && counter->workload.has_overrun;
  return is_suspect ? refuse_if_any_is_full(entry->payer) : kAdmit;
}

INLINE bool needs_check(const struct Entry* entry, const struct Account* payer) {
  const struct Counter* counter = counter_at(payer->workload);
  return is_vectored(entry) || may_need_record(payer, &entry->command) ||
         (counter && (counter->workload.rewrites | counter->workload.has_overrun) != 0);
}

FUNCTION report_refusal(__u32 slot, const struct Breach* breach, __s64 bytes) {
  const __u32 kKill = 9;
  const struct Account* payer = account_at(slot);
  const __u32 most = payer ? terminate_after(payer->leaf) : 0;
  const bool ends = most != 0 && lengthen_streak() >= most && bpf_send_signal(kKill) == 0;
  return report_breach(slot, ends ? kTerminated : kRefused, breach, bytes);
}

// For a claim that has met the limit `full`. Nobody is refused on a doubtful count, so that is reviewed first. Room
// there may only bring the claim up against another limit, further out. Returns a Verdict.
FUNCTION review_claim(__u32 slot, const struct Amount* amount, struct Breach* full) {
  const struct Account* payer = account_at(slot);
  if (!payer || !amount || !full) return kRefuse;
  NOT_UNROLLED for (int reviews = 0; reviews < 4; ++reviews) {
    const __u32 pool = full->is_pool ? full->key : kKeys;
    if (full->is_pool) take_last_turn(payer->leaf, full->key, full->key == kBytes ? amount->bytes : amount->objects);
    struct Review review = {.top = full->counter};
    review_counter(&review);
    if (claim(payer->leaf, amount, review.surplus.objects, review.surplus.bytes, full) == kClaimed) return kAdmit;
    if (is_within(full->counter, review.top) && (!full->is_pool || full->key == pool)) break;
  }
  report_refusal(slot, full, amount->bytes);
  return kRefuse;
}

// With no context to tell by, the file's account may be that of an earlier file at its address, which a call that ended
// unseen has kept. Another cgroup would then pay.
FUNCTION may_be_of_earlier_file(const struct Holding* holding) {
  const struct Account* account =
      holding ? account_at(slot_in(&account_index, &(struct AccountKey){holding->ufile})) : 0;
  return account && account->context == 0 && account->cgroup != cgroup_id_of(holding->task);
}

// For a command whose call has found no room. A workload with no limit goes on uncounted.
FUNCTION turn_call_away(const struct Entry* entry, const struct Amount* claimed) {
  const struct Account* payer = entry ? account_at(entry->payer) : 0;
  if (!payer || !claimed) return kAdmit;
  cancel(payer->leaf, claimed);
  if (!is_limited(payer->leaf)) return kAdmit;
  report_no_share(payer->leaf, payer->workload, kCallTable, entry->command.kind);
  return kRefuse;
}

// If the command is admitted and counted, the thread has a call afterwards.
INLINE enum Verdict judge(struct Entry* entry, struct task_struct* current, __u32 gate) {
  entry->holding.can_refuse = true;
  struct Account* main = get_likely_account(&entry->holding, entry->account = last_account(entry->thread));
  if (!main) {
    if (may_be_of_earlier_file(&entry->holding)) sweep();
    main = account_at(entry->account = get_account(&entry->holding));
    if (!main) return entry->holding.is_refused ? kRefuse : kAdmit;
    if (shared.has_pools) take_first_turn(main->leaf);
  }
  if (is_doubted(main)) recount_in_passing(entry->account);
  choose_payer(entry, main, current);
  struct Account* payer = payer_of(entry, main);
  if (!payer) return kAdmit;
  if (entry->payer != entry->account && is_doubted(payer)) recount_in_passing(entry->payer);
  if (constants.sees_peers) look_for_peer(payer->workload, &entry->command);

  struct Amount amount = amount_asked(&entry->command);
  struct Breach full = {};
  enum Verdict verdict = entry->holding.is_refused ? kRefuse : kAdmit;
  if (verdict == kAdmit && needs_check(entry, payer)) verdict = check_workload(entry);
  bool is_full =
      verdict == kAdmit && (amount.objects | amount.bytes) != 0 && claim(payer->leaf, &amount, 0, 0, &full) == kFull;
  // On a stack that is not known to take another device's memory, only a range that does not fit is looked at.
  if (is_full && amount.bytes != 0 && look_for_peer(payer->workload, &entry->command)) {
    amount.bytes = 0;
    verdict = check_workload(entry);
    is_full = verdict == kAdmit && claim(payer->leaf, &amount, 0, 0, &full) == kFull;
  }
  if (is_full) verdict = review_claim(entry->payer, &amount, &full);
  if (verdict == kAdmit && begin_call(entry, main, current, &amount, gate)) return kAdmit;
  if (verdict == kAdmit) verdict = turn_call_away(entry, &amount);
  put_accounts(entry->account, entry->payer);
  return verdict;
}
