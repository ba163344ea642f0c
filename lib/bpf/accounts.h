// A main account begins with the first command or scan that meets a uverbs file, and ends with the file's context.
// One with no context, or a side account with no object, lasts only while it is being used.
#pragma once

#include "bpf/objects.h"
#include "bpf/places.h"
#include "bpf/reports.h"

// A uverbs file, and a task that has it.
struct Holding {
  __u64 file;
  __u64 ufile;
  __u64 task;
  __u32 pid;
  __u16 can_refuse;
  __u16 is_refused;  // it is limited, and there is no room for an account
};

// The measurer's child has its files until it calls exec.
FUNCTION is_exempt(const struct Holding* holding) {
  if (!holding) return true;
  const struct task_struct* parent = READ(TASK(holding->task), real_parent);
  return is_process(&shared.daemon, holding->pid, holding->task) ||
         is_process(&shared.measurer, holding->pid, holding->task) ||
         (shared.measurer.pid != 0 && is_process(&shared.measurer, READ(parent, tgid), (__u64)parent));
}

// Returns everything that the account holds, which also undoes whatever it had miscounted.
INLINE void empty_account(struct Account* account) {
  NOT_UNROLLED for (__u32 key = 0; key < kKeys; ++key) {
    struct Counter* leaf = counter_at(account->leaf);
    const __s64 held = ONCE(account->held[key]);
    const __s64 unsure = ONCE(account->unsure[key]);
    if (leaf && held > 0) add(leaf->held_at_end[key], held);
    if ((held | unsure) != 0) correct(account, key, -held, -unsure);
  }
}

// A removed cgroup ends with its last context.
FUNCTION put_off_ending(__u32 slot) {
  struct Counter* counter;
  for_each_level(counter, slot) {
    if (counter->ended == 0) break;
    counter->ended = bpf_ktime_get_boot_ns();
  }
  return 0;
}

FUNCTION note_closing(__u32 slot) {
  const struct Account* account = account_at(slot);
  struct Counter* leaf = account ? counter_at(account->leaf) : 0;
  if (!leaf) return 0;
  count_taken(account->workload, kRecordTable, -account->records);
  struct Counter* idle = count_taken(account->workload, kAccountTable, -1) == 0 ? counter_at(account->workload) : 0;
  if (idle) idle->workload.rewrites = idle->workload.has_overrun = 0;
  put_off_ending(account->leaf);
  add(leaf->accounts, -1);
  announce_counter(account->leaf);
  put_counter(account->leaf);
  put_counter(account->workload);
  clear_bit(shared.account_slots, slot);
  return 0;
}

INLINE void unlist_account(const struct Account* account) {
  if (account->is_unlisted) return;
  bpf_map_delete_elem(&account_index, &(struct AccountKey){account->ufile, account->main ? account->cgroup : 0});
}

FUNCTION is_spent(const struct Account* account) {
  if (!account) return false;
  if (account->main == 0) return account->context == 0 && context_of(account->ufile) == 0;
  __s64 any = 0;
  for (int key = 0; key < kKeys; ++key) any |= account->held[key] | account->unsure[key];
  return any == 0;
}

// Takes the reference that an open account has to itself, if that is the only one and the account is spent.
FUNCTION close_if_spent(struct Account* account) {
  if (!account || !account->is_open || !is_spent(account) || !swap_if(account->refs, 1, 0)) return false;
  // Another thread may have used it, or ended it and so left us its own reference, between those two steps.
  if (!account->is_open || !is_spent(account)) {
    swap(account->refs, 1);
    return false;
  }
  account->is_open = false;
  unlist_account(account);
  return true;
}

// Returns whether that was the last.
INLINE bool drop_reference(struct Account* account) {
  const __s64 left = add(account->refs, -1);
  const bool lasts = account->main == 0 && account->context != 0;
  return left == 0 || (left == 1 && !lasts && close_if_spent(account));
}

// A side account that goes lets go of its main one.
FUNCTION free_account(__u32 slot) {
  struct Account* account = account_at(slot);
  if (!account) return 0;
  const __u32 main = account->main;
  empty_account(account);
  note_closing(slot);
  if (!(account = account_at(main)) || !drop_reference(account)) return 0;
  empty_account(account);
  return note_closing(main);
}

INLINE int put_account(__u32 slot) {
  struct Account* account = account_at(slot);
  return account && drop_reference(account) ? free_account(slot) : 0;
}

// The caller has a reference of its own.
FUNCTION end_account(__u32 slot) {
  struct Account* account = account_at(slot);
  if (!account || !swap(account->is_open, false)) return 0;
  unlist_account(account);
  empty_account(account);
  add(account->refs, -1);
  return 0;
}

INLINE bool hold_account(__u32 slot) {
  struct Account* account = account_at(slot);
  return account && hold(&account->refs);
}

// With a reference, or 0. `cgroup` is 0 for the main account.
FUNCTION find_account(__u64 ufile, __u64 cgroup) {
  const struct AccountKey key = {ufile, cgroup};
  const __u32 slot = slot_in(&account_index, &key);
  const struct Account* account = account_at(slot);
  if (!account || !hold_account(slot)) return 0;
  const bool is_it = account->ufile == ufile && (account->main ? account->cgroup : 0) == cgroup && account->is_open;
  return is_it ? slot : put_account(slot);
}

FUNCTION note_opening(__u32 slot) {
  const struct Account* account = account_at(slot);
  struct Counter* leaf = account ? counter_at(account->leaf) : 0;
  if (!leaf) return 0;
  count_taken(account->workload, kAccountTable, 1);
  add(leaf->accounts, 1);
  leaf->last_uid = account->uid;
  if (leaf->opened == 0) leaf->first_uid = account->uid;
  if (leaf->first_opened == 0) leaf->first_opened = bpf_ktime_get_boot_ns();
  add(leaf->opened, 1);
  raise_to(&shared.accounts_end, slot + 1);
  return announce_counter(account->leaf);
}

// A workload with a limit is refused. One without goes on uncounted, which costs nobody else anything.
INLINE void turn_away(struct Holding* holding, __u32 leaf, __u32 workload) {
  holding->is_refused = holding->can_refuse && is_limited(leaf);
  if (holding->is_refused) {
    report_no_share(leaf, workload, kAccountTable, kContexts);
  } else {
    note_overflow(kAccountTable);
  }
}

// It takes over the walk's references. `main` is for a side account.
FUNCTION add_account(struct Holding* holding, const struct Descent* place, __u32 main) {
  if (!holding || !place) return 0;
  const __u32 slot =
      has_share(place->workload, kAccountTable, kUsualWeight) ? take_slot(kAccountTable, kMaxAccounts) : 0;
  struct Account* account = account_at(slot);
  if (!account) {
    turn_away(holding, place->leaf, place->workload);
    put_counter(place->workload);
    return put_counter(place->leaf);
  }
  const struct task_struct* task = TASK(holding->task);
  __builtin_memset(account, 0, sizeof *account);
  account->file = holding->file;
  account->ufile = holding->ufile;
  account->cgroup = cgroup_id_of(holding->task);
  account->main = main;
  account->has_own_counter = place->has_own_counter;
  account->leaf = place->leaf;
  account->workload = place->workload;
  account->opener = account->holder = account->last_user = holding->pid;
  account->uid = READ(task, cred, euid.val);
  account->gate_epoch = shared.gate_epoch;
  account->born = account->tickets = bpf_ktime_get_ns();
  account->adopted_bytes = -1;
  read_command(account->command, task);
  struct Account* first = account_at(main);
  if (first) {
    add(first->refs, 1);
    first->has_sides = true;
    account->context = first->context;
    account->driver = first->driver;
  } else if (context_of(holding->ufile)) {
    account->adopted_bytes = READ(task, mm, pinned_vm.counter) * constants.page_bytes;
  }
  note_opening(slot);
  account->is_open = true;
  swap(account->refs, 2);
  return slot;
}

// Returns it with a reference, or the one that another thread listed first.
FUNCTION list_account(struct Holding* holding, __u32 slot) {
  struct Account* account = account_at(slot);
  if (!account || !holding) return 0;
  const struct AccountKey key = {account->ufile, account->main ? account->cgroup : 0};
  if (bpf_map_update_elem(&account_index, &key, &slot, BPF_NOEXIST) == 0) return slot;
  const __u32 first = find_account(key.ufile, key.cgroup);
  // The other may be going. A cgroup can do with two side accounts, but a file must have one main account.
  account->is_unlisted = true;
  if (first == 0 && account->main != 0) return slot;
  holding->is_refused = first == 0 && holding->can_refuse && context_of(key.ufile) == 0 && is_limited(account->leaf);
  if (swap(account->is_open, false)) add(account->refs, -1);
  put_account(slot);
  return first;
}

// With a reference, or 0 if the task is not counted.
FUNCTION open_account(struct Holding* holding, __u32 main) {
  struct Descent place;
  if (!holding || is_exempt(holding)) return 0;
  if (is_process(&shared.trial, holding->pid, holding->task)) {
    place = (struct Descent){.leaf = shared.trial_counter, .has_own_counter = true};
    keep_counter(place.leaf);
  } else if (!find_place(&place, holding->task, device_of(holding->file))) {
    return 0;
  }
  const struct Account* first = account_at(main);
  if (first && first->leaf == place.leaf) return put_counter(place.leaf) + put_counter(place.workload);
  return add_account(holding, &place, main);
}

// True for the one caller that is the first to see the account's context, and so must count it.
INLINE bool finds_context(struct Account* account) {
  const __u64 context = account->context || account->main ? 0 : context_of(account->ufile);
  return context != 0 && swap_if(account->context, 0, context);
}

// Counts a context whose making no hook saw. It may hold objects already.
INLINE void adopt_context(struct Account* account) {
  if (!finds_context(account)) return;
  doubt(account);
  correct(account, kContexts, 1, 0);
}

// Whether its context has gone unseen. The file's memory may then be another's. While a context is being closed this is
// false, so that the closer ends the accounts itself, and their room is free when close() returns.
INLINE bool has_ended(const struct Account* account) {
  return account->context != 0 && context_of(account->ufile) != account->context;
}

// The file's main account, with a reference. 0 if the file is not counted.
FUNCTION get_account(struct Holding* holding) {
  if (!holding) return 0;
  __u32 slot = find_account(holding->ufile, 0);
  struct Account* account = account_at(slot);
  if (account && (account->file != holding->file || has_ended(account))) {
    end_account(slot);
    put_account(slot);
    slot = 0;
  }
  if (slot == 0) account = account_at(slot = list_account(holding, open_account(holding, 0)));
  if (account && account->context == 0) adopt_context(account);
  return slot;
}

// The same without the index, if it is the one in `slot`. Else null.
INLINE struct Account* get_likely_account(const struct Holding* holding, __u32 slot) {
  struct Account* account = account_at(slot);
  if (!account || account->ufile != holding->ufile || !hold(&account->refs)) return 0;
  const bool is_it = account->ufile == holding->ufile && account->file == holding->file && account->main == 0;
  // Only an account that is listed gets a context.
  if (is_it && account->is_open && account->context != 0 && !has_ended(account)) return account;
  put_account(slot);
  return 0;
}

FUNCTION open_side_account(struct Holding* holding, __u32 main) {
  if (!holding) return 0;
  __u32 slot = find_account(holding->ufile, cgroup_id_of(holding->task));
  const struct Account* side = account_at(slot);
  if (side && side->main != main) {
    end_account(slot);  // it is of an earlier file at this address
    put_account(slot);
    slot = 0;
  }
  return slot != 0 ? slot : list_account(holding, open_account(holding, main));
}

// The side account of the current task's cgroup, with a reference. 0 if the main one pays.
INLINE __u32 get_side_account(struct Holding* holding, const struct Account* main, __u32 slot,
                              const struct task_struct* current) {
  if (main->context == 0 || (main->has_own_counter && main->cgroup == current_cgroup_id(current))) return 0;
  return open_side_account(holding, slot);
}
