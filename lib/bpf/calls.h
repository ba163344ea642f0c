// One command on its way through the kernel: the gate claims, and the hooks inside count what really happens.
#pragma once

#include "bpf/recount.h"
#include "bpf/reports.h"

// A thread that is about to enter ib_uverbs.
struct Entry {
  struct Holding holding;
  __u64 thread;
  __u64 argument;  // where the command is
  __u32 by_write;
  __u32 account;
};

// A thread can only have left its last call.
FUNCTION drop_call(__u64 thread, __u32 was_missed) {
  struct Call* call = find_call(thread);
  if (!call) return 0;
  settle(call, call->ticket, was_missed);
  remove_call(call, call->task);
  return 0;
}

static __always_inline struct Call* current_call(__u64 thread) {
  struct Call* call = find_call(thread);
  return call && call->ticket != 0 ? call : 0;
}

// The call takes over the caller's reference to the account. Null if there is no room.
static __always_inline struct Call* begin_call(const struct Entry* entry, struct Account* account,
                                               const struct Command* command) {
  struct Call* call = add_call(entry->thread);
  if (!call) {
    note_overflow(kCallTable);
    return 0;
  }
  struct Node* guard = node_at(account->guard);
  if (guard) add(guard->guard.taken[kCallTable], 1);
  if (command->action != kPass) {
    add(account->running, 1);
    add(account->begun, 1);
    account->last_user = entry->holding.pid;
  }
  const struct pt_regs* registers = (void*)bpf_task_pt_regs(bpf_get_current_task_btf());
#define READ_NOW(name) registers->name
  call->fingerprint = fingerprint(READ_NOW);
  call->registers = (__u64)registers;
  call->argument = entry->argument;
  call->gate_epoch = shared.gate_epoch;
  call->account = entry->account;
  call->command = *command;
  ONCE(call->task) = entry->holding.task;
  swap(call->ticket, add(account->tickets, 1) * kMaxAccounts + entry->account);
  return call;
}

// Turns `bytes` into what the MR will pin afterwards.
FUNCTION prepare_reregister(struct Call* call) {
  struct Account* account = call ? account_at(call->account) : 0;
  struct Charge charge = {};
  if (!account) return 0;
  struct Command* command = &call->command;
  call->old_object = object_at(account->ufile + constants.layout.file_handles, command->handle);
  read_charge(call->old_object, &charge);
  const __s64 range = charge.bytes;
  charge_of(call->account, account, call->old_object, &charge);
  call->old_bytes = charge.bytes;
  if (!command->new_range) command->bytes = range;
  if (!command->new_access) command->on_demand = charge.bytes == 0;
  return 0;
}

static __always_inline __s64 bytes_to_pin(const struct Command* command) {
  return command->on_demand ? 0 : command->bytes;
}

static __always_inline bool refuse(__u32 slot, __u32 kind, const struct Breach* breach, __s64 bytes) {
  const struct Failure failure = {kind, 0, bytes, *breach};
  report_failure(slot, &failure, 0);
  return false;
}

// After a gate is skipped, what it last saw looks like a rewrite.
static __always_inline __u32 rewrites_to_close(void) { return 1 + constants.gates_can_be_skipped; }

// Whether the account's guard lets the command in.
FUNCTION guard_admits(__u32 slot, const struct Command* command) {
  const struct Account* account = account_at(slot);
  const struct Node* node = account ? node_at(account->guard) : 0;
  if (!node || !command) return true;
  const struct Guard* guard = &node->guard;
  const __u32 action = command->action;
  struct Change look = {.breach = {account->guard, action == kCreate || action == kOpen ? command->kind : kOther}};
  // Any command can be rewritten, so destroys are refused too.
  if (guard->rewrites >= rewrites_to_close()) return refuse(slot, kShutOut, &look.breach, 0);

  if (guard->taken[kCallTable] >= kCallQuota) look.breach.limit = kCallQuota;
  if (action == kOpen && guard->taken[kAccountTable] > kAccountQuota) look.breach.limit = kAccountQuota;
  if (action == kCreate && guard->taken[kRecordTable] >= kRecordQuota) look.breach.limit = kRecordQuota;
  look.breach.held = look.breach.limit;
  if (look.breach.limit != 0) return refuse(slot, kOverQuota, &look.breach, 0);

  // Most unknown commands make nothing, so they pass until one has broken a limit.
  if (action != kUnknown || !guard->has_overrun) return true;
  look.breach.node = 0;
  climb(account->leaf, find_full_at, &look);
  return look.breach.node == 0 || refuse(slot, kRefused, &look.breach, 0);
}

// Claims what the command asks for. If that fails, `breach` says where.
static __always_inline bool claim(__u32 leaf, struct Call* call, struct Breach* breach) {
  const struct Command* command = &call->command;
  if (command->action != kCreate && command->action != kOpen && command->action != kReregister) return true;
  const __s64 growth = bytes_to_pin(command) - call->old_bytes;
  struct Change change = {.kind = command->kind, .used_objects = command->action != kReregister};
  change.used_bytes = call->claimed_bytes = growth > 0 ? growth : 0;
  call->is_claimed = take_claim(leaf, &change);
  *breach = change.breach;
  return call->is_claimed;
}

// Returns whether the gate must judge the command. Then the entry has a reference to its account.
FUNCTION approach(struct Entry* entry) {
  if (!entry || ONCE(shared.is_disabled) || !is_in_charge(entry->thread) || !constants.layout.is_known) return false;
  if (find_call(entry->thread)) drop_call(entry->thread, true);
  struct Account* account = account_at(entry->account = get_account(&entry->holding));
  if (!account) return false;
  if (!is_limited(account->leaf)) return put_account(entry->account);
  if (is_doubted(account) && account->running == 0) recount_in_passing(entry->account, account);
  return true;
}

// Returns 0 to let the command in, -1 to refuse it, or else the node whose limit it meets.
// It takes over the entry's reference, unless it returns a node.
FUNCTION judge(struct Entry* entry, const struct Command* command, __u32 is_final) {
  struct Account* account = entry ? account_at(entry->account) : 0;
  struct Breach breach = {};
  if (!account || !command) return 0;
  if (!guard_admits(entry->account, command)) return put_account(entry->account) - 1;
  struct Call* call = begin_call(entry, account, command);
  if (!call) return put_account(entry->account);
  call->was_checked = true;
  if (command->action == kReregister) prepare_reregister(call);
  if (claim(account->leaf, call, &breach)) return 0;
  if (is_final) {
    // A claim that lost every race has met no limit that can be named.
    if (breach.node != 0) refuse(entry->account, kRefused, &breach, call->claimed_bytes);
    return drop_call(entry->thread, false) - 1;
  }
  add(account->refs, 1);
  drop_call(entry->thread, false);
  return breach.node != 0 ? breach.node : account->leaf;
}

static __always_inline int pass_gate(struct Entry* entry, const struct Command* command) {
  int verdict = judge(entry, command, false);
  if (verdict > 0) {
    review_node(verdict);
    verdict = judge(entry, command, true);
  }
  return verdict == 0 ? 0 : -ENOMEM;
}

static __always_inline int enter(struct Entry* entry) {
  struct Command command = {};
  if (!is_in_charge(entry->thread) || !constants.layout.is_known) return 0;
  struct Call* call = find_call(entry->thread);
  struct Account* account = 0;
  if (call && call->ticket && !call->has_entered && call->argument == entry->argument &&
      call->gate_epoch == shared.gate_epoch) {
    account = account_at(call->account);
  } else {
    if (call) drop_call(entry->thread, true);
    entry->holding.task = bpf_get_current_task();
    entry->holding.ufile = (__u64)READ((struct file*)entry->holding.file, private_data);
    account = account_at(entry->account = get_account(&entry->holding));
    if (!account) return 0;
    decode(&command, entry->argument, entry->by_write);
    call = command.action == kPass && !command.is_watched ? 0 : begin_call(entry, account, &command);
    if (!call) return put_account(entry->account);
    if (command.action == kReregister) prepare_reregister(call);
  }
  call->has_entered = true;
  if (account) account->driver |= call->command.driver;
  return 0;
}

// The kernel did something other than what the gate admitted, and that broke a limit.
FUNCTION note_overrun(const struct Call* call) {
  const struct Account* account = call ? account_at(call->account) : 0;
  struct Node* node = account ? node_at(account->guard) : 0;
  if (!node || !call->was_checked || call->gate_epoch != shared.gate_epoch) return 0;
  if (call->command.action == kUnknown) {
    node->guard.has_overrun = true;
  } else if (add(node->guard.rewrites, 1) == rewrites_to_close()) {
    const struct Breach breach = {account->guard, kOther};
    refuse(call->account, kShutOut, &breach, 0);
  }
  return 0;
}

// The kernel has made or grown something. It is counted whatever was claimed.
FUNCTION count_gain(struct Call* call, __u32 kind, __s32 objects, __s64 bytes) {
  struct Account* account = call ? account_at(call->account) : 0;
  if (!account) return 0;
  struct Change change = {kind, false, false, objects, objects, bytes, bytes};
  const __s32 claimed_objects = call->command.action != kReregister;
  if (call->is_claimed && call->command.kind == kind && claimed_objects == objects) {
    change.used_objects = 0;
    change.used_bytes -= call->claimed_bytes;
  } else if (call->is_claimed) {
    return_claim(account->leaf, call->command.kind, claimed_objects, call->claimed_bytes);
  }
  call->is_claimed = false;
  call->is_done = true;
  book(account, &change);
  ++account->successes;
  if (change.is_over) note_overrun(call);
  if (change.breach.node != 0) refuse(call->account, kObserved, &change.breach, bytes);
  return 0;
}

// For a hook whose command's entry was skipped.
FUNCTION count_unannounced(__u64 object, __s32 sign) {
  const __u32 slot = find_account(ufile_of(object));
  struct Account* account = account_at(slot);
  struct Charge charge = {};
  if (!account) return 0;
  charge_of(slot, account, object, &charge);
  struct Change change = {charge.kind, false, false, sign, sign};
  book(account, &change);
  if (sign < 0) drop_record(account, object);
  add(account->begun, 1);
  account->is_doubted = true;
  return put_account(slot);
}

// Null unless the thread's call is on the object's own file.
static __always_inline struct Call* call_about(__u64 thread, __u64 object) {
  struct Call* call = current_call(thread);
  const struct Account* account = call ? account_at(call->account) : 0;
  return account && account->ufile == ufile_of(object) ? call : 0;
}

// Keeps a record if the object's struct would mislead. Changes `charge` to what it must then be counted as.
static __always_inline void remember(__u32 slot, __u64 object, const struct Charge* apparent, struct Charge* charge) {
  struct Account* account = account_at(slot);
  if (!account) return;
  drop_record(account, object);
  const bool differs = charge->kind != apparent->kind || charge->bytes != apparent->bytes;
  if (differs && !keep_record(slot, object, charge->kind, charge->bytes)) *charge = *apparent;
  if (account->ignores_bytes) charge->bytes = 0;
}

static __always_inline __s64 bytes_pinned(const struct Call* call) {
  const __s64 asked = bytes_to_pin(&call->command);
  return call->pinned > asked ? call->pinned : asked;
}

static __always_inline int commit(__u64 thread, __u64 object) {
  struct Call* call = call_about(thread, object);
  struct Charge apparent = {};
  if (!call) return count_unannounced(object, 1);
  const struct Command* command = &call->command;
  const __u32 type = read_charge(object, &apparent);
  // Re-registering can replace the MR. That is counted when the call returns.
  if (call->is_replaced && type == kMrType) return call->is_replaced = false;
  struct Charge charge = {apparent.kind};
  if (type == kMrType || type == kDevxType + 1) charge.bytes = bytes_pinned(call);
  const bool is_unsure = constants.layout.devx_id == 0 || (apparent.kind == kMr && command->kind == kFmr);
  if (type == kDevxType && command->is_devx && is_unsure) charge.kind = command->kind;
  if (type == kMrType || type >= kDriverSpace) remember(call->account, object, &apparent, &charge);
  return count_gain(call, charge.kind, 1, charge.bytes);
}

// The destroy may still fail, but afterwards the object's size cannot be read.
static __always_inline int note_destroying(__u64 thread, __u64 object) {
  struct Call* call = call_about(thread, object);
  struct Account* account = call ? account_at(call->account) : 0;
  struct Charge charge = {};
  if (!account) return 0;
  charge_of(call->account, account, object, &charge);
  call->old_object = object;
  call->old_kind = charge.kind;
  call->old_bytes = charge.bytes;
  return 0;
}

static __always_inline int count_destroyed(__u64 thread, __u64 object) {
  struct Call* call = current_call(thread);
  struct Account* account = call ? account_at(call->account) : 0;
  if (!account || call->old_object != object) return count_unannounced(object, -1);
  drop_record(account, object);
  if (call->command.action == kReregister && call->old_kind == kMr) return call->is_replaced = true;
  struct Change change = {call->old_kind, false, false, -1, -1, -call->old_bytes, -call->old_bytes};
  call->is_done = true;
  ++account->successes;
  return book(account, &change);
}

FUNCTION count_reregistered(struct Call* call) {
  struct Account* account = call ? account_at(call->account) : 0;
  struct Charge apparent = {};
  if (!account) return 0;
  const __u64 object = object_at(account->ufile + constants.layout.file_handles, call->command.handle);
  struct Charge charge = {kMr, bytes_pinned(call)};
  if (read_charge(object, &apparent) != kMrType) return account->is_doubted = true;
  remember(call->account, object, &apparent, &charge);
  // Another thread may have re-registered it too, or the command have been rewritten to name another.
  if (call->is_replaced || (charge.bytes != 0 && charge.bytes != apparent.bytes)) account->is_doubted = true;
  return count_gain(call, kMr, 0, charge.bytes - call->old_bytes);
}

// Out of line, since the gates have no stack to spare.
FUNCTION note_unsupported(__u32 slot) {
  const struct Failure failure = {kFailed, EOPNOTSUPP, 0, {.key = kOther}};
  return report_failure(slot, &failure, 0);
}

FUNCTION note_failed(const struct Call* call, __u32 error) {
  struct Attempt attempt = {};
  // libibverbs sends the command again in another form.
  if (!call || error == ENOTTY || error == EPROTONOSUPPORT) return 0;
  read_arguments(call, error, &attempt.arguments);
  if (error == EFAULT) find_unpinnable(&attempt);
  const struct Failure failure = {kFailed, error, bytes_to_pin(&call->command), {.key = call->command.kind}};
  return report_failure(call->account, &failure, &attempt);
}

static __always_inline int leave(__u64 thread, __s64 result) {
  struct Call* call = find_call(thread);
  if (!call) return 0;
  struct Account* account = call->ticket ? account_at(call->account) : 0;
  const __u32 action = call->command.action;
  if (account && !call->is_done) {
    if (finds_context(account)) {
      count_gain(call, kContexts, 1, 0);
    } else if (result >= 0 && action == kReregister) {
      count_reregistered(call);
    } else if (result < 0 &&
               (action == kCreate || action == kOpen || action == kReregister || call->command.is_watched)) {
      note_failed(call, -result);
    }
  }
  // A create or destroy that succeeded and was not counted has had its hook skipped.
  settle(call, call->ticket, (result >= 0 && action != kUnknown) || call->is_replaced || !call->has_entered);
  remove_call(call, call->task);
  return 0;
}
