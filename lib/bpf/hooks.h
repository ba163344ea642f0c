// What each hook inside ib_uverbs does. They count what really happens, whatever the gate claimed.
#pragma once

#include "bpf/calls.h"
#include "bpf/connections.h"

// It begins the call, unless a gate has.
INLINE void enter(struct task_struct* current, __u64 file, __u64 argument, bool by_write) {
  const __u64 thread = thread_of(current);
  struct Call* call = find_call(thread);
  if (is_admitted(call, argument) && call->gate_epoch == shared.gate_epoch) {
    call->state = kRunning;
    return;
  }
  if (call) drop_last_call(thread);
  const __u64 ufile = (__u64)READ((struct file*)file, private_data);
  struct Entry entry = {{file, ufile, (__u64)current, thread >> 32}, thread, argument, last_account(thread)};
  decode(&entry.command, argument, by_write);
  struct Account* main = get_likely_account(&entry.holding, entry.account);
  if (!main) main = account_at(entry.account = get_account(&entry.holding));
  entry.payer = entry.account;
  if (main && entry.command.action != kPass) {
    choose_payer(&entry, main, current);
    if (begin_call(&entry, main, current, &(struct Amount){}, 0)) return;
  }
  put_accounts(entry.account, entry.payer);
}

// How many overruns shut a workload out. After a gate is skipped, what it last saw looks like a rewrite.
INLINE __u32 rewrites_to_shut_out(void) { return 1 + constants.gates_can_be_skipped; }

// The kernel did something other than what the gate admitted, and that broke a limit.
FUNCTION note_overrun(const struct Call* call) {
  const struct Account* payer = call ? account_at(call->payer) : 0;
  struct Counter* counter = payer ? counter_at(payer->workload) : 0;
  if (!counter || call->gates == 0 || call->gate_epoch != shared.gate_epoch) return 0;
  if (call->command.action == kUnknown || call->command.may_be_peer) {
    counter->workload.has_overrun = true;
  } else if (add(counter->workload.rewrites, 1) == rewrites_to_shut_out()) {
    const struct Breach breach = {payer->workload, kOther};
    report_breach(call->payer, kShutOut, &breach, 0);
  }
  return 0;
}

INLINE void count_made(struct Call* call, struct Account* payer, const struct Amount* made) {
  struct Breach observed = {};
  const enum CommitResult result = commit(payer, made, &call->claimed, &observed);
  call->claimed = (struct Amount){};
  call->state = kCounted;
  if (made->kind == kQp) payer->has_had_qps = true;
  end_streak(call->thread);
  if (result == kOverrun) note_overrun(call);
  if (observed.counter != 0) report_breach(call->payer, kObserved, &observed, made->bytes);
}

// For a hook that finds no call. The object's size is left to the recount.
FUNCTION count_without_call(__u64 object, __s64 sign) {
  const __u32 slot = find_account(ufile_of(object), 0);
  struct Account* account = account_at(slot);
  struct Charge charge = {};
  if (!account) return 0;
  if (sign > 0) drop_record(slot, object);
  charge_of(account, slot, object, &charge);
  begin_change(account);
  if (hold_account(charge.account)) {
    correct(account_at(charge.account), charge.kind, sign, 0);
    put_account(charge.account);
  }
  if (sign < 0) drop_record(slot, object);
  doubt(account);
  end_change(account);
  return put_account(slot);
}

// Takes the object for the work of the call, and returns its main account. Null if the call is on another file, or may
// be an earlier one. A call that was rewritten from a harmless command becomes a change, so that recounts allow for it.
INLINE struct Account* join_call(struct Call* call, __u64 object, enum Action action) {
  struct Account* account = call ? account_at(call->account) : 0;
  if (!account || (call->state == kCounted && call->gates == 0) || account->ufile != ufile_of(object)) return 0;
  if (!changes_counts(call->command.action)) {
    begin_change(account);
    call->command.action = action;
  }
  if (call->command.action == kReregister && call->state != kReregistering) doubt(account);  // it has missed a hook
  return account;
}

// Only host memory counts. The kernel adds a new range of that to the process's pinned_vm, so a range that is larger
// than pinned_vm is another device's.
INLINE void find_pinned(const struct Call* call, const struct task_struct* current, struct Charge* charge) {
  const __s64 asked = bytes_to_pin(&call->command);
  const __s64 bytes = call->pinned > asked ? call->pinned : asked;
  const __s64 new_range = call->pinned != 0 || call->command.action != kCreate ? call->pinned : asked;
  const __s64 in_process = current->mm->pinned_vm.counter * constants.page_bytes;
  charge->is_foreign =
      call->pinned == kPeerMemory || new_range > in_process || (bytes == 0 && !call->command.on_demand);
  charge->bytes = charge->is_foreign ? 0 : bytes;
}

// Decides what a new or re-registered object is charged as. Where its struct would mislead, that is kept in a record.
INLINE void decide_charge(const struct Call* call, const struct Account* main, const struct Account* payer,
                          const struct task_struct* current, __u64 object, __u32 type, const struct Charge* apparent,
                          struct Charge* charge) {
  const struct Command* command = &call->command;
  *charge = (struct Charge){.kind = apparent->kind, .account = call->payer};
  if (type == kMrType || type == kUmemType) find_pinned(call, current, charge);
  // A DEVX object's struct can be read only with mlx5_ib's BTF, and does not tell the two kinds of key apart.
  const bool is_unclear = constants.layout.devx_id == 0 || (apparent->kind == kMr && command->kind == kFmr);
  if (type == kDevxType && command->is_devx && is_unclear) charge->kind = command->kind;

  if (has_records(main)) drop_record(call->account, object);
  const bool differs = payer->main != 0 || charge->kind != apparent->kind || charge->bytes != apparent->bytes;
  if (differs && !keep_record(object, charge)) *charge = *apparent;
  if (payer->ignores_bytes) charge->bytes = 0;
}

// A command that was rewritten from a re-registration into a create must not cost the MR's owner.
INLINE void charge_the_maker(struct Call* call, const struct Account* main, const struct task_struct* current) {
  const struct Account* owner = payer_of(call, main);
  if (!owner) return;
  cancel(owner->leaf, &call->claimed);
  call->claimed = (struct Amount){};
  if (call->payer != call->account) put_account(call->payer);
  struct Holding holding = {main->file, main->ufile, call->task, call->thread >> 32};
  const __u32 side = get_side_account(&holding, main, call->account, current);
  call->payer = side != 0 ? side : call->account;
}

// If the hooks that would say so were skipped, the MR's empty handle still tells a replacement from a rewritten
// command.
FUNCTION has_lost_old_mr(const struct Call* call) {
  const struct Account* main = call ? account_at(call->account) : 0;
  if (!main) return false;
  return call->state == kReregistering ||
         (call->command.names_mr && object_at(handles_of(main), call->command.handle) == 0);
}

INLINE void count_created(const struct task_struct* current, __u64 object) {
  struct Call* call = current_call(thread_of(current));
  struct Account* main = join_call(call, object, kCreate);
  struct Charge apparent;
  struct Charge charge;
  if (!main) return (void)count_without_call(object, 1);
  const __u32 type = read_charge(object, &apparent);
  const bool replaces = type == kMrType && call->command.action == kReregister && has_lost_old_mr(call);
  if (call->command.action == kReregister && !replaces) charge_the_maker(call, main, current);
  struct Account* payer = payer_of(call, main);
  if (!payer) return;
  decide_charge(call, main, payer, current, object, type, &apparent, &charge);
  count_made(call, payer,
             &(struct Amount){charge.kind, !replaces, charge.bytes - (replaces ? call->command.old_bytes : 0)});
}

// The driver may change the MR in place, or destroy it and commit another.
// Nothing else would show that a command was rewritten into this one, since it need make no object.
INLINE void note_reregistering(struct Call* call) {
  struct Account* account = account_at(call->account);
  if (call->command.action == kReregister) {
    call->state = kReregistering;
  } else if (account) {
    doubt(account);
    note_overrun(call);
  }
}

// The destroy may still fail, but afterwards the object's size cannot be read.
INLINE void note_destroying(__u64 thread, __u64 object) {
  struct Call* call = current_call(thread);
  const struct Account* main = join_call(call, object, kDestroy);
  if (!main) return;
  charge_of(main, call->account, object, &call->old_charge);
  call->old_object = object;
}

INLINE void count_destroyed(__u64 thread, __u64 object) {
  struct Call* call = current_call(thread);
  if (call && call->command.action == kReregister) {
    if (call->old_object == object) call->command.old_bytes = call->old_charge.bytes;
    call->state = kReregistering;
    return (void)drop_record(call->account, object);
  }
  if (!call || call->old_object != object) return (void)count_without_call(object, -1);
  const struct Charge charge = call->old_charge;
  call->old_object = 0;
  if (charge.has_record) drop_record(call->account, object);
  call->state = kCounted;
  end_streak(thread);
  // The call has no reference to another cgroup's account.
  const bool is_others = charge.account != call->payer;
  struct Account* owner = account_at(charge.account);
  if (!owner || (is_others && !hold(&owner->refs))) return;
  release(owner, &(struct Amount){charge.kind, 1, charge.bytes});
  if (is_others) put_account(charge.account);
}

// The kernel is clearing up after a context, whose main account has ended. Its side accounts end here.
FUNCTION note_swept_away(__u64 object) {
  const struct Record* record = bpf_map_lookup_elem(&records, &object);
  if (!record) return 0;
  const __u32 slot = record->account;
  struct Account* account = account_in(record, ufile_of(object));
  if (bpf_map_delete_elem(&records, &object) != 0 || !account || !hold_account(slot)) return 0;
  count_records(account, -1);
  if (!main_of(account)->is_open || has_ended(account)) end_account(slot);
  return put_account(slot);
}

// For an MR that has pinned a new range in place. Its struct has the size, even if the command was rewritten.
FUNCTION count_reregistered(struct Call* call) {
  struct Account* account = call ? account_at(call->account) : 0;
  struct Charge apparent;
  struct Charge charge;
  struct Account* payer = account ? payer_of(call, account) : 0;
  if (!payer) return 0;
  // Another thread may have destroyed or re-registered it too, or the command have been rewritten to name another.
  const __u64 object = object_at(handles_of(account), call->command.handle);
  if (read_charge(object, &apparent) != kMrType) return 0;
  call->command.bytes = apparent.bytes;
  call->command.on_demand = false;
  decide_charge(call, account, payer, current_task(), object, kMrType, &apparent, &charge);
  if (call->pinned != apparent.bytes) doubt(account);
  count_made(call, payer, &(struct Amount){kMr, 0, charge.bytes - call->command.old_bytes});
  return 0;
}

FUNCTION note_failed(const struct Call* call, __u32 error) {
  struct Attempt attempt = {};
  const struct Account* payer = call ? account_at(call->payer) : 0;
  // libibverbs sends the command again in another form.
  if (!payer || error == ENOTTY || error == EPROTONOSUPPORT) return 0;
  read_arguments(call, error, &attempt.arguments);
  add_verdict(&call->verdict, error, &attempt.arguments);
  if (error == EFAULT) find_unpinnable(&attempt);
  struct Failure failure = {
      .kind = kFailed,
      .error = error,
      .account = call->payer,
      .leaf = payer->leaf,
      .workload = payer->workload,
      .bytes = call->command.kind == kMr || call->all_pinned == 0 ? bytes_to_pin(&call->command) : call->all_pinned,
      .breach.key = call->command.kind};
  return report_failure(&failure, &attempt);
}

// Counts or reports what has no hook of its own.
INLINE enum Outcome read_result(struct Call* call, __s64 result) {
  struct Account* account = account_at(call->account);
  struct Account* payer = account_at(call->payer);
  if (!account || !payer) return kAllSeen;
  const __u32 action = call->command.action;
  if (finds_context(account)) {
    count_made(call, payer, &(struct Amount){kContexts, 1});
  } else if (result >= 0 && action == kReregister && call->pinned != 0) {
    count_reregistered(call);
  } else if (result >= 0 && call->state == kReregistering && !call->command.new_range) {
    if (bytes_to_pin(&call->command) == call->command.old_bytes) return kAllSeen;
  } else if (result < 0 && (makes_something(action) || action == kWatch)) {
    note_failed(call, -result);
  } else if (action == kWatch && call->command.kind == kQp) {
    tell_of_modified_qp(call->payer, call->command.start);
  }
  // The kernel keeps a re-registration whose reply it cannot write.
  if (call->state == kAdmitted || (call->state == kReregistering && result == -EFAULT)) return kUncertain;
  // A create or destroy that succeeded and was not counted has had its hook skipped.
  return result >= 0 && action != kUnknown ? kUncertain : kAllSeen;
}

INLINE void leave(__u64 thread, __s64 result) {
  struct Call* call = find_call(thread);
  if (!call) return;
  settle(call, call->ticket, call->ticket == 0 || call->state == kCounted ? kAllSeen : read_result(call, result));
  remove_call(call, call->task);
}
