// An account begins with the first command or survey that meets a uverbs file, and ends with the file's context.
#pragma once

#include "bpf/ledger.h"
#include "bpf/nodes.h"
#include "bpf/objects.h"

// A uverbs file, and a task that has it.
struct Holding {
  __u64 file;
  __u64 ufile;
  __u64 task;
  __u32 pid;
};

FUNCTION count_held_at_end(__u32 slot, __u32 key, __s64 held) {
  struct Node* leaf = node_at(slot);
  if (leaf) add(leaf->held_at_end[below(key, kKeys)], held);
  return 0;
}

// Returns everything that the account holds, which also undoes whatever it had miscounted.
FUNCTION empty_account(struct Account* account) {
  for (__u32 key = 0; account && key < kKeys; ++key) {
    const __s64 held = swap(account->held[key], 0);
    if (held > 0) count_held_at_end(account->leaf, key, held);
    struct Change change = {.kind = key, .used_objects = -held, .held_objects = -held};
    if (key == kBytes) change = (struct Change){.used_bytes = -held, .held_bytes = -held};
    change_path(held != 0 ? account->leaf : 0, &change);
  }
  return 0;
}

FUNCTION free_account(__u32 slot) {
  struct Account* account = account_at(slot);
  if (!account) return 0;
  empty_account(account);
  count_records(account, -account->records);
  struct Node* guard = node_at(account->guard);
  if (guard && add(guard->guard.taken[kAccountTable], -1) == 0) guard->guard.rewrites = guard->guard.has_overrun = 0;
  change_refs(account->guard, -1);
  struct Node* leaf = node_at(account->leaf);
  if (leaf) {
    add(leaf->refs, -1);
    add(leaf->accounts, -1);
  }
  announce_node(account->leaf);
  clear_bit(shared.account_slots, slot);
  return 0;
}

static __always_inline int put_account(__u32 slot) {
  struct Account* account = account_at(slot);
  if (account && add(account->refs, -1) == 0) free_account(slot);
  return 0;
}

// The caller has a reference of its own.
FUNCTION end_account(__u32 slot) {
  struct Account* account = account_at(slot);
  if (!account || !swap(account->is_open, false)) return 0;
  bpf_map_delete_elem(&account_index, KEY(account->ufile));
  empty_account(account);
  add(account->refs, -1);
  return 0;
}

// With a reference, or 0.
FUNCTION find_account(__u64 ufile) {
  const __u32* found = bpf_map_lookup_elem(&account_index, &ufile);
  const __u32 slot = found ? *found : 0;
  struct Account* account = account_at(slot);
  if (!account || !hold((struct Word*)&account->refs)) return 0;
  return account->ufile == ufile ? slot : put_account(slot);
}

static __always_inline void end_account_of(__u64 ufile) {
  const __u32 slot = find_account(ufile);
  end_account(slot);
  put_account(slot);
}

FUNCTION note_opening(__u32 slot) {
  const struct Account* account = account_at(slot);
  if (!account) return 0;
  struct Node* leaf = node_at(account->leaf);
  struct Node* guard = node_at(account->guard);
  if (guard) add(guard->guard.taken[kAccountTable], 1);
  if (!leaf) return 0;
  add(leaf->accounts, 1);
  leaf->last_uid = account->uid;
  if (leaf->opened == 0) {
    leaf->first_uid = account->uid;
    leaf->first_opened = bpf_ktime_get_boot_ns();
  }
  add(leaf->opened, 1);
  raise_to(&shared.accounts_end, slot + 1);
  return announce_node(account->leaf);
}

FUNCTION open_account(const struct Holding* holding) {
  struct Place place = {};
  if (!holding || is_process(&shared.daemon, holding->pid, holding->task)) return 0;
  const struct task_struct* task = TASK(holding->task);
  if (is_process(&shared.trial, holding->pid, holding->task)) {
    place.leaf = shared.trial_node;
    change_refs(place.leaf, 1);
  } else if (!find_place(&place, holding->task, READ((struct file*)holding->file, f_inode, i_rdev))) {
    return 0;
  }
  const __u32 slot = take_slot(kAccountTable);
  struct Account* account = account_at(slot);
  if (!account) {
    change_refs(place.leaf, -1);
    change_refs(place.guard, -1);
    return 0;
  }
  __builtin_memset(account, 0, sizeof *account);
  account->file = holding->file;
  account->ufile = holding->ufile;
  account->leaf = place.leaf;
  account->guard = place.guard;
  account->opener = account->holder = account->last_user = holding->pid;
  account->uid = READ(task, cred, euid.val);
  account->gate_epoch = shared.gate_epoch;
  account->tickets = bpf_ktime_get_ns();
  account->adopted_bytes = -1;
  if (context_of(holding->ufile)) account->adopted_bytes = READ(task, mm, pinned_vm.counter) * constants.page_bytes;
  read_command(account->command, task);
  note_opening(slot);
  swap(account->refs, 2);
  account->is_open = true;
  if (bpf_map_update_elem(&account_index, KEY(holding->ufile), &slot, BPF_NOEXIST) == 0) return slot;
  account->is_open = false;  // another thread was first
  add(account->refs, -1);
  put_account(slot);
  return find_account(holding->ufile);
}

// True for the one caller that is the first to see the account's context, and so must count it.
static __always_inline bool finds_context(struct Account* account) {
  const __u64 context = account->context ? 0 : context_of(account->ufile);
  return context != 0 && swap_if(account->context, 0, context);
}

// Counts a context whose making no hook saw. It may hold objects already.
FUNCTION adopt_context(struct Account* account) {
  struct Change change = {.kind = kContexts, .used_objects = 1, .held_objects = 1};
  if (!account || !finds_context(account)) return 0;
  account->is_doubted = true;
  return book(account, &change);
}

// The hook at its end can be skipped, and its memory then be used for another.
static __always_inline bool has_ended(const struct Account* account) {
  return account->context != 0 && context_of(account->ufile) != account->context;
}

// Finds or opens it, and returns it with a reference. 0 if the file is not counted.
static __always_inline __u32 get_account(const struct Holding* holding) {
  __u32 slot = find_account(holding->ufile);
  struct Account* account = account_at(slot);
  if (account && (account->file != holding->file || has_ended(account))) {
    end_account(slot);
    slot = put_account(slot);
  }
  if (slot == 0) account = account_at(slot = open_account(holding));
  if (account && account->context == 0) adopt_context(account);
  return slot;
}
