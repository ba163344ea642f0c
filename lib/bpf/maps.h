// The maps, and the slots in them. All but `constants` are pinned, and pass from one set of programs to the next.
#pragma once

#include "bpf/kernel.h"
#include "bpf/tables.h"

struct Constants constants SEC(".data.constants");
struct Shared shared SEC(".data.shared");

// What a thread is doing inside ib_uverbs.
struct Call {
  __u64 thread;  // 0 while its place is free
  __u64 ticket;  // differs from call to call, and is 0 once it has been settled
  __u64 argument;
  __u64 gate_epoch;
  __u32 account;    // the file's main account
  __u32 payer;      // that, or a side account
  __u32 far_guard;  // whose share it takes, if it is a far call
  __u16 gates;      // a bit for each copy of the gate that has seen it
  __u8 has_entered;
  __u8 is_done;  // a hook has counted what it made or destroyed
  struct Command command;
  __s64 claimed_bytes;
  __s64 pinned;  // or kPeerMemory
  // The object that is being destroyed or re-registered, while it can still be read.
  __u64 old_object;
  __s64 old_bytes;
  __u32 old_account;
  __u8 old_kind;
  __u8 is_claimed;
  __u16 is_replaced;
  // To tell whether the thread is still in this call.
  __u64 task;
  __u64 registers;
  __u64 fingerprint;
};

enum { kPeerMemory = -1 };

// Kept only for an object whose kind, size or payer cannot be read from the kernel's structs.
struct Record {
  __s64 bytes;
  __u64 born;  // its account's
  __u32 account;
  __u16 kind;
  __u16 is_foreign;  // its memory is another device's
};

struct NodeKey {
  __u64 cgroup;
  __u64 device;
};

struct AccountKey {
  __u64 ufile;
  __u64 cgroup;  // 0 for the main account
};

#define MAP(name, kind, flags, entries, Key, Value) \
  struct {                                          \
    __uint(type, kind);                             \
    __uint(map_flags, flags);                       \
    __uint(max_entries, entries);                   \
    __type(key, Key);                               \
    __type(value, Value);                           \
  } name SEC(".maps")

// The daemon maps the arrays into its memory.
MAP(nodes, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, kMaxNodes, __u32, struct Node);
MAP(accounts, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, kMaxAccounts, __u32, struct Account);
MAP(reports, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, kMaxReports, __u32, struct Report);
MAP(rules, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, 2, __u32, struct Rules);
MAP(origins, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, kMaxOrigins, __u32, struct Origin);
MAP(report_index, BPF_MAP_TYPE_HASH, 0, kMaxReports, __u64, __u32);  // by hash
MAP(node_index, BPF_MAP_TYPE_HASH, 0, kMaxNodes, struct NodeKey, __u32);
MAP(account_index, BPF_MAP_TYPE_HASH, 0, kMaxAccounts, struct AccountKey, __u32);
MAP(near_calls, BPF_MAP_TYPE_ARRAY, 0, kNearCalls, __u32, struct Call);
MAP(far_calls, BPF_MAP_TYPE_HASH, 0, kMaxCalls, __u64, struct Call);  // by thread
MAP(records, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, kMaxRecords, __u64, struct Record);

// It only wakes the daemon. The news is in the arrays, so none is lost however long the daemon is away.
struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 1 << 16);
} bell SEC(".maps");

// Linux 6.1 takes a key from the stack, but not through a FUNCTION's pointer.
#define KEY(value) (&(const __u64){value})

static __always_inline struct Node* node_at(__u32 slot) { return slot ? bpf_map_lookup_elem(&nodes, &slot) : 0; }

static __always_inline struct Account* account_at(__u32 slot) {
  return slot ? bpf_map_lookup_elem(&accounts, &slot) : 0;
}

static __always_inline struct Report* report_at(__u32 slot) { return slot ? bpf_map_lookup_elem(&reports, &slot) : 0; }

static __always_inline __u32 slot_in(void* index, const void* key) {
  const __u32* found = bpf_map_lookup_elem(index, key);
  return found ? *found : 0;
}

static __always_inline void wake_daemon(void) {
  __u64 nothing = 0;
  if (swap(shared.has_news, 1) == 0) bpf_ringbuf_output(&bell, &nothing, sizeof nothing, 0);
}

#define set_bit(words, slot) __sync_fetch_and_or(&(words)[below((slot) / 64, sizeof(words) / 8)], 1ULL << ((slot) % 64))
#define clear_bit(words, slot) \
  __sync_fetch_and_and(&(words)[below((slot) / 64, sizeof(words) / 8)], ~(1ULL << ((slot) % 64)))

FUNCTION announce_node(__u32 slot) {
  set_bit(shared.changed_nodes, slot);
  wake_daemon();
  return 0;
}

FUNCTION note_overflow(__u32 table) {
  if (add(shared.overflows[below(table, kTables)], 1) == 1) wake_daemon();
  return 0;
}

struct Word {
  __u64 bits;
};

// Takes the lowest clear bit, and returns its number plus one.
FUNCTION take_bit(struct Word* word, __u64 never) {
  for (int tries = 0; word && tries < 64; ++tries) {
    const __u64 before = ONCE(word->bits);
    const __u64 bit = ~(before | never) & ((before | never) + 1);
    if (bit == 0) break;
    if (!(__sync_fetch_and_or(&word->bits, bit) & bit)) return __builtin_popcountll(bit - 1) + 1;
  }
  return 0;
}

struct SlotSearch {
  __u32 table;
  __u32 slot;
};

static long search_word(__u32 index, struct SlotSearch* search) {
  __u64* word = search->table == kNodeTable      ? &shared.node_slots[below(index, kMaxNodes / 64)]
                : search->table == kAccountTable ? &shared.account_slots[below(index, kMaxAccounts / 64)]
                                                 : &shared.report_slots[below(index, kMaxReports / 64)];
  const __u32 bit = take_bit((struct Word*)word, index == 0);
  if (bit != 0) search->slot = index * 64 + bit - 1;
  return bit != 0;
}

// The lowest free slot of a table with so many, or 0.
static __always_inline __u32 take_slot(__u32 table, __u32 slots) {
  struct SlotSearch search = {table};
  loop(slots / 64, search_word, &search);
  return search.slot;
}

// Adds a reference, unless the last one has gone.
FUNCTION hold(struct Word* refs) {
  for (int tries = 0; refs && tries < 256; ++tries) {
    const __u64 before = ONCE(refs->bits);
    if (before == 0) break;
    if (swap_if(refs->bits, before, before + 1)) return true;
  }
  return false;
}

// Returns whether it did.
static __always_inline bool raise_to(__s64* most, __s64 value) {
  for (int tries = 0; tries < 8; ++tries) {
    const __s64 before = ONCE(*most);
    if (before >= value) break;
    if (swap_if(*most, before, value)) return true;
  }
  return false;
}

static __always_inline bool is_process(const struct Process* process, __u32 pid, __u64 task) {
  return process->pid == pid && READ(TASK(task), group_leader, start_time) == process->started;
}

static __always_inline bool is_trial(__u64 thread) {
  return shared.trial.pid == thread >> 32 && is_process(&shared.trial, thread >> 32, bpf_get_current_task());
}

// Whether this set of programs is the one that acts for the thread.
static __always_inline bool is_in_charge(__u64 thread) {
  return constants.generation == (is_trial(thread) ? shared.trial_generation : shared.generation);
}
