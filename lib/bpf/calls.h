// A call is one command on its way through ib_uverbs. A gate begins it, or else the first hook. It is settled once:
// by the hook at its return, or, if the kernel skipped that, by the thread's next command or by a sweep.
//
// While a call that may change counts is unsettled, its file's main account has it in `running`.
#pragma once

#include "bpf/accounts.h"
#include "bpf/threads.h"

// A thread that is about to enter ib_uverbs.
struct Entry {
  struct Holding holding;
  __u64 thread;
  __u64 argument;  // where the command is
  __u32 account;   // the file's main account
  __u32 payer;     // that, or a side account. The entry has a reference to each.
  struct Command command;
};

// For an entry or a call, whose main account the caller has at hand.
#define payer_of(holder, main) ((holder)->payer == (holder)->account ? (main) : account_at((holder)->payer))

FUNCTION put_accounts(__u32 main, __u32 payer) {
  if (payer != main) put_account(payer);
  return put_account(main);
}

// Turns the command's `bytes` into what the MR will pin afterwards. Another device's memory stays that until it gets a
// new range. Returns the side account that pays for the MR, with a reference, or 0.
FUNCTION prepare_reregister(__u32 slot, struct Command* command) {
  const struct Account* main = account_at(slot);
  struct Charge charge = {};
  if (!main || !command) return 0;
  const __u64 object = object_at(handles_of(main), command->handle);
  command->names_mr = read_charge(object, &charge) == kMrType;
  const __s64 range = charge.bytes;
  charge_of(main, slot, object, &charge);
  command->old_bytes = charge.bytes;
  if (!command->new_range) command->bytes = charge.is_foreign ? 0 : range;
  if (!command->new_access) command->on_demand = charge.bytes == 0 && !charge.is_foreign;
  return charge.account != slot && hold_account(charge.account) ? charge.account : 0;
}

// As in the kernel's controller, an object is charged to the cgroup that makes it. An MR grows at its owner's cost.
INLINE void choose_payer(struct Entry* entry, const struct Account* main, const struct task_struct* current) {
  const __u32 side = entry->command.action == kReregister
                         ? prepare_reregister(entry->account, &entry->command)
                         : get_side_account(&entry->holding, main, entry->account, current);
  entry->payer = side != 0 ? side : entry->account;
}

// recount() reads these two in the other order.
INLINE void begin_change(struct Account* main) {
  add(main->running, 1);
  add(main->begun, 1);
}

INLINE void end_change(struct Account* main) { add(main->running, -1); }

// The registers that a system call came in with stay as they are until it returns.
#define fingerprint(read) (read(RESULT) * 0x9e3779b97f4a7c15 + read(ARGUMENT_2) * 0xc2b2ae3d27d4eb4f + read(CALLER))

// The call takes over the claim and the entry's references. `gate` is the bit of the copy that admitted it, or 0.
// False if there is no room.
INLINE bool begin_call(const struct Entry* entry, struct Account* account, struct task_struct* current,
                       const struct Amount* claimed, __u32 gate) {
  struct Account* payer = payer_of(entry, account);
  struct Call* call = payer ? add_call(entry->thread, payer->workload) : 0;
  if (!call) return false;
  if (changes_counts(entry->command.action)) {
    begin_change(account);
    payer->last_user = entry->holding.pid;
  }
  account->driver |= entry->command.driver;
  const struct pt_regs* registers = (void*)bpf_task_pt_regs(current);
#define READ_NOW(name) registers->name
  call->fingerprint = fingerprint(READ_NOW);
  call->registers = (__u64)registers;
  call->argument = entry->argument;
  call->gate_epoch = shared.gate_epoch;
  call->account = entry->account;
  call->payer = entry->payer;
  call->gates = gate;
  call->state = gate != 0 ? kAdmitted : kRunning;
  call->command = entry->command;
  call->claimed = *claimed;
  // Hooks set these, and whatever else they set is read only after one of these.
  call->pinned = call->all_pinned = call->transition = call->old_object = call->firmware_reply = 0;
  call->verdict = (struct FirmwareVerdict){};
  ONCE(call->task) = entry->holding.task;
  swap(call->ticket, add(account->tickets, 1) * kMaxAccounts + entry->account);
  return true;
}

// Whether a gate began it for the system call that the thread is in.
INLINE bool is_admitted(const struct Call* call, __u64 argument) {
  return call && call->ticket != 0 && call->state == kAdmitted && call->argument == argument;
}

enum Outcome {
  kAllSeen,    // the hooks have counted whatever it did
  kUncertain,  // it may have made or destroyed something that no hook saw
};

// The claim stands until a recount has looked, since the create has probably made something.
FUNCTION keep_unsure(__u32 slot, const struct Amount* claimed) {
  struct Account* payer = account_at(slot);
  if (!payer || !claimed) return 0;
  if (claimed->kind == kContexts) adopt_context(payer);
  if (claimed->kind == kContexts || !payer->is_open) {
    cancel(payer->leaf, claimed);
  } else {
    add(payer->unsure[below(claimed->kind, kKeys)], claimed->objects);
    add(payer->unsure[kBytes], claimed->bytes);
  }
  return 0;
}

// Gives back what is left of the call's claim, and its references. Of several threads that try, the one that takes
// the ticket does it. The place can pass to another call at any moment, so all is read before that.
INLINE void settle(struct Call* call, __u64 ticket, enum Outcome outcome) {
  const __u32 slot = call->account;
  const __u32 paying = call->payer;
  const struct Amount claimed = call->claimed;
  const bool is_change = changes_counts(call->command.action);
  const bool is_uncertain = is_change && outcome == kUncertain && call->state != kCounted;
  struct Account* account = account_at(slot);
  const struct Account* payer = paying == slot ? account : account_at(paying);
  if (!account || !payer || ticket == 0 || !swap_if(call->ticket, ticket, 0)) return;
  if (is_uncertain) {
    keep_unsure(paying, &claimed);
    doubt(account);
  } else if (claimed.objects != 0 || claimed.bytes != 0) {
    cancel(payer->leaf, &claimed);
  }
  if (is_change) end_change(account);
  if (paying != slot) put_account(paying);
  if (drop_reference(account)) free_account(slot);
}

// For a thread that begins a command, and so has left its last.
FUNCTION drop_last_call(__u64 thread) {
  struct Call* call = find_call(thread);
  if (!call) return 0;
  settle(call, call->ticket, kUncertain);
  remove_call(call, call->task);
  return 0;
}

// The call can end, and another take its place, between any two reads here. Only a dead thread's call stays still.
INLINE long sweep_call(struct Call* call) {
  if (call->thread == 0) return 0;
  const __u64 ticket = ONCE(call->ticket);
  const __u64 thread = ONCE(call->thread);
  const struct task_struct* task = TASK(ONCE(call->task));
  const struct pt_regs* registers = (void*)call->registers;
  if (!task || thread == 0 || thread != ONCE(call->thread)) return 0;  // it is changing hands
  const bool has_died = READ(task, pid) != (int)thread || READ(task, exit_state) != 0;
#define READ_SAVED(name) READ(registers, name)
  if (has_died || fingerprint(READ_SAVED) != call->fingerprint) settle(call, ticket, kUncertain);
  if (has_died) remove_call(call, (__u64)task);
  return 0;
}

LOOP_BODY(sweep_near, void* unused) { return *turn >= kNearCalls || sweep_call(near_call(*turn)); }
static long sweep_far(void* map, void* key, struct Call* call, void* unused) { return sweep_call(call); }

// Settles each call whose thread has left it unseen.
FUNCTION sweep(void) {
  bare_loop(sweep_near, 0);
  if (shared.taken[kCallTable] != 0) bpf_for_each_map_elem(&far_calls, sweep_far, 0, 0);
  return 0;
}
