// One command on its way through ib_uverbs. The hooks inside count what really happens, whatever the gate claimed.
#pragma once

#include "bpf/recount.h"

// A thread that is about to enter ib_uverbs.
struct Entry {
  struct Holding holding;
  __u64 thread;
  __u64 argument;  // where the command is
  __u32 account;   // the file's main account
  __u32 payer;     // that, or a side account. The entry has a reference to each.
};

// A thread can only have left its last call.
FUNCTION drop_call(__u64 thread, __u32 was_missed) {
  struct Call* call = find_call(thread);
  if (!call) return 0;
  settle(call, call->ticket, was_missed);
  remove_call(call, call->task);
  return 0;
}

static __always_inline int put_entry(const struct Entry* entry) {
  if (entry->payer != entry->account) put_account(entry->payer);
  return put_account(entry->account);
}

// The side account that pays for the object with that handle, with a reference, or 0.
FUNCTION get_owner(__u32 slot, __u32 handle) {
  const struct Account* main = account_at(slot);
  struct Charge charge = {};
  if (!main || !main->has_sides) return 0;
  charge_of(slot, object_at(main->ufile + constants.layout.file_handles, handle), &charge);
  return charge.account != slot && hold_account(charge.account) ? charge.account : 0;
}

// As in the kernel's controller, an object is charged to the cgroup that makes it. An MR grows at its owner's cost.
static __always_inline void choose_payer(struct Entry* entry, const struct Command* command) {
  const __u32 side = command->action == kReregister ? get_owner(entry->account, command->handle)
                                                    : get_side_account(&entry->holding, entry->account);
  entry->payer = side != 0 ? side : entry->account;
}

// Turns `bytes` into what the MR will pin afterwards. Another device's memory stays that until it gets a new range.
FUNCTION prepare_reregister(struct Call* call) {
  const struct Account* account = call ? account_at(call->account) : 0;
  struct Charge charge = {};
  if (!account) return 0;
  struct Command* command = &call->command;
  call->old_object = object_at(account->ufile + constants.layout.file_handles, command->handle);
  read_charge(call->old_object, &charge);
  const __s64 range = charge.bytes;
  charge_of(call->account, call->old_object, &charge);
  call->old_bytes = charge.bytes;
  if (!command->new_range) command->bytes = charge.is_foreign ? 0 : range;
  if (!command->new_access) command->on_demand = charge.bytes == 0 && !charge.is_foreign;
  return 0;
}

// The call takes over the entry's references. False if there is no room.
FUNCTION begin_call(const struct Entry* entry, const struct Command* command) {
  struct Account* account = entry ? account_at(entry->account) : 0;
  struct Account* payer = entry ? account_at(entry->payer) : 0;
  struct Call* call = account && payer && command ? add_call(entry->thread, payer->guard) : 0;
  if (!call) return false;
  if (command->action != kPass) {
    add(account->running, 1);
    add(account->begun, 1);
    payer->last_user = entry->holding.pid;
  }
  const struct pt_regs* registers = (void*)bpf_task_pt_regs(bpf_get_current_task_btf());
#define READ_NOW(name) registers->name
  call->fingerprint = fingerprint(READ_NOW);
  call->registers = (__u64)registers;
  call->argument = entry->argument;
  call->gate_epoch = shared.gate_epoch;
  call->account = entry->account;
  call->payer = entry->payer;
  call->command = *command;
  ONCE(call->task) = entry->holding.task;
  swap(call->ticket, add(account->tickets, 1) * kMaxAccounts + entry->account);
  if (command->action == kReregister) prepare_reregister(call);
  return true;
}

// Whether a gate began it for the system call that the thread is in.
static __always_inline bool has_passed_gate(const struct Call* call, __u64 argument) {
  return call && call->ticket && !call->has_entered && call->argument == argument;
}

static __always_inline int enter(struct Entry* entry, bool by_write) {
  struct Command command = {};
  if (!is_in_charge(entry->thread) || !constants.layout.is_known) return 0;
  struct Call* call = find_call(entry->thread);
  if (!has_passed_gate(call, entry->argument) || call->gate_epoch != shared.gate_epoch) {
    if (call) drop_call(entry->thread, true);
    decode(&command, entry->argument, by_write);
    entry->holding.task = bpf_get_current_task();
    entry->holding.ufile = (__u64)READ((struct file*)entry->holding.file, private_data);
    if ((entry->account = get_account(&entry->holding)) == 0) return 0;
    if (command.action == kPass && !command.is_watched) return put_account(entry->account);
    choose_payer(entry, &command);
    if (!begin_call(entry, &command)) return put_entry(entry);
    if (!(call = find_call(entry->thread))) return 0;
  }
  call->has_entered = true;
  struct Account* account = account_at(call->account);
  if (account) account->driver |= call->command.driver;
  return 0;
}

static __always_inline __s64 bytes_to_pin(const struct Command* command) {
  return command->on_demand ? 0 : command->bytes;
}

// After a gate is skipped, what it last saw looks like a rewrite.
static __always_inline __u32 rewrites_to_close(void) { return 1 + constants.gates_can_be_skipped; }

// The kernel did something other than what the gate admitted, and that broke a limit.
FUNCTION note_overrun(const struct Call* call) {
  const struct Account* payer = call ? account_at(call->payer) : 0;
  struct Node* node = payer ? node_at(payer->guard) : 0;
  if (!node || call->gates == 0 || call->gate_epoch != shared.gate_epoch) return 0;
  if (call->command.action == kUnknown || call->command.may_be_peer) {
    node->guard.has_overrun = true;
  } else if (add(node->guard.rewrites, 1) == rewrites_to_close()) {
    const struct Breach breach = {payer->guard, kOther};
    report_breach(call->payer, kShutOut, &breach, 0);
  }
  return 0;
}

// The kernel has made or grown something. It is counted whatever was claimed.
FUNCTION count_gain(struct Call* call, __u32 kind, __s32 objects, __s64 bytes) {
  struct Account* payer = call ? account_at(call->payer) : 0;
  if (!payer) return 0;
  struct Change change = {
      .kind = kind, .used_objects = objects, .held_objects = objects, .used_bytes = bytes, .held_bytes = bytes};
  const __s32 claimed_objects = call->command.action != kReregister;
  if (call->is_claimed && call->command.kind == kind && claimed_objects == objects) {
    change.used_objects = 0;
    change.used_bytes -= call->claimed_bytes;
  } else if (call->is_claimed) {
    return_claim(payer->leaf, call->command.kind, claimed_objects, call->claimed_bytes);
  }
  call->is_claimed = false;
  call->is_done = true;
  book(payer, &change);
  end_streak(call->thread);
  if (change.is_over) note_overrun(call);
  if (change.breach.node != 0) report_breach(call->payer, kObserved, &change.breach, bytes);
  return 0;
}

// For a hook whose command's entry was skipped. The object's size is left to the recount.
FUNCTION count_unannounced(__u64 object, __s32 sign) {
  const __u32 slot = find_account(ufile_of(object), 0);
  struct Account* account = account_at(slot);
  struct Charge charge = {};
  if (!account) return 0;
  if (sign > 0) drop_record(slot, object);
  charge_of(slot, object, &charge);
  struct Account* payer = account_at(charge.account);
  struct Change change = {.kind = charge.kind, .used_objects = sign, .held_objects = sign};
  add(account->running, 1);
  add(account->begun, 1);
  if (payer) book(payer, &change);
  if (sign < 0) drop_record(slot, object);
  doubt(account);
  add(account->running, -1);
  return put_account(slot);
}

// Null unless the thread's call is on the object's own file.
static __always_inline struct Call* call_about(__u64 thread, __u64 object) {
  struct Call* call = current_call(thread);
  const struct Account* account = call ? account_at(call->account) : 0;
  return account && account->ufile == ufile_of(object) ? call : 0;
}

// Keeps a record if the object's struct would mislead. Changes `charge` to what it must then be counted as.
FUNCTION remember(const struct Call* call, __u64 object, const struct Charge* apparent, struct Charge* charge) {
  const struct Account* payer = call ? account_at(call->payer) : 0;
  if (!payer || !apparent || !charge) return 0;
  drop_record(call->account, object);
  charge->account = call->payer;
  const bool differs = payer->main != 0 || charge->kind != apparent->kind || charge->bytes != apparent->bytes;
  if (differs && !keep_record(object, charge)) *charge = *apparent;
  if (payer->ignores_bytes) charge->bytes = 0;
  return 0;
}

// Only host memory counts, and the kernel adds all of that to what the process has pinned.
FUNCTION find_pinned(const struct Call* call, struct Charge* charge) {
  if (!call || !charge) return 0;
  const struct Command* command = &call->command;
  const __s64 asked = bytes_to_pin(command);
  const __s64 bytes = call->pinned > asked ? call->pinned : asked;
  const __s64 most = READ(TASK(call->task), mm, pinned_vm.counter) * constants.page_bytes;
  charge->is_foreign =
      call->pinned == kPeerMemory || (command->may_be_peer && bytes > most) || (bytes == 0 && !command->on_demand);
  charge->bytes = charge->is_foreign ? 0 : bytes;
  return 0;
}

// A command that was rewritten from a re-registration into a create must not cost the MR's owner.
static __always_inline void charge_the_maker(struct Call* call) {
  const struct Account* main = account_at(call->account);
  const struct Account* owner = account_at(call->payer);
  if (!main || !owner) return;
  if (call->is_claimed) return_claim(owner->leaf, call->command.kind, 0, call->claimed_bytes);
  call->is_claimed = false;
  if (call->payer != call->account) put_account(call->payer);
  struct Holding holding = {main->file, main->ufile, call->task, call->thread >> 32};
  const __u32 side = get_side_account(&holding, call->account);
  call->payer = side != 0 ? side : call->account;
}

static __always_inline int commit(__u64 thread, __u64 object) {
  struct Call* call = call_about(thread, object);
  struct Charge apparent = {};
  if (!call) return count_unannounced(object, 1);
  const struct Command* command = &call->command;
  const __u32 type = read_charge(object, &apparent);
  // Re-registering can replace the MR. That is counted when the call returns.
  if (call->is_replaced && type == kMrType) return call->is_replaced = false;
  if (command->action == kReregister) charge_the_maker(call);
  struct Charge charge = {apparent.kind};
  if (type == kMrType || type == kDevxType + 1) find_pinned(call, &charge);
  const bool is_unsure = constants.layout.devx_id == 0 || (apparent.kind == kMr && command->kind == kFmr);
  if (type == kDevxType && command->is_devx && is_unsure) charge.kind = command->kind;
  remember(call, object, &apparent, &charge);
  return count_gain(call, charge.kind, 1, charge.bytes);
}

// The destroy may still fail, but afterwards the object's size cannot be read.
static __always_inline int note_destroying(__u64 thread, __u64 object) {
  struct Call* call = call_about(thread, object);
  struct Charge charge = {};
  if (!call) return 0;
  charge_of(call->account, object, &charge);
  call->old_object = object;
  call->old_account = charge.account;
  call->old_kind = charge.kind;
  call->old_bytes = charge.bytes;
  return 0;
}

// The kernel is clearing up after a context, whose main account has ended. Its side accounts end here.
static __always_inline int note_swept_away(__u64 object) {
  const struct Record* record = bpf_map_lookup_elem(&records, &object);
  if (!record) return 0;
  const __u32 slot = record->account;
  struct Account* account = account_in(record, ufile_of(object));
  if (bpf_map_delete_elem(&records, &object) != 0 || !account || !hold_account(slot)) return 0;
  count_records(account, -1);
  if (has_ended(account)) end_account(slot);
  return put_account(slot);
}

static __always_inline int count_destroyed(__u64 thread, __u64 object) {
  struct Call* call = current_call(thread);
  if (!call || call->old_object != object || call->old_account == 0) return count_unannounced(object, -1);
  drop_record(call->account, object);
  if (call->command.action == kReregister && call->old_kind == kMr) return call->is_replaced = true;
  const __u32 slot = call->old_account;
  struct Account* owner = account_at(slot);
  struct Change change = {.kind = call->old_kind, .used_objects = -1, .held_objects = -1};
  change.used_bytes = change.held_bytes = -call->old_bytes;
  call->is_done = true;
  end_streak(thread);
  if (!owner) return 0;
  if (slot == call->payer) return book(owner, &change);
  if (!hold_account(slot)) return 0;
  book(owner, &change);
  return put_account(slot);
}

FUNCTION count_reregistered(struct Call* call) {
  struct Account* account = call ? account_at(call->account) : 0;
  struct Charge apparent = {};
  struct Charge charge = {kMr};
  if (!account) return 0;
  const __u64 object = object_at(account->ufile + constants.layout.file_handles, call->command.handle);
  const bool is_mr = read_charge(object, &apparent) == kMrType;
  find_pinned(call, &charge);
  if (is_mr) remember(call, object, &apparent, &charge);
  // Another thread may have re-registered it too, or the command have been rewritten to name another.
  if (!is_mr || call->is_replaced || (charge.bytes != 0 && charge.bytes != apparent.bytes)) doubt(account);
  return is_mr ? count_gain(call, kMr, 0, charge.bytes - call->old_bytes) : 0;
}

FUNCTION note_failed(const struct Call* call, __u32 error) {
  struct Attempt attempt = {};
  const struct Account* payer = call ? account_at(call->payer) : 0;
  // libibverbs sends the command again in another form.
  if (!payer || error == ENOTTY || error == EPROTONOSUPPORT) return 0;
  read_arguments(call, error, &attempt.arguments);
  if (error == EFAULT) find_unpinnable(&attempt);
  struct Failure failure = {kFailed,
                            error,
                            call->payer,
                            payer->leaf,
                            payer->guard,
                            bytes_to_pin(&call->command),
                            {.key = call->command.kind}};
  return report_failure(&failure, &attempt);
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
