// The maps, and the slots in them. All but `constants` are pinned, and pass from one set of programs to the next.
#pragma once

#include "bpf/kernel.h"
#include "bpf/tables.h"

struct Constants constants SEC(".data.constants");
struct Shared shared SEC(".data.shared");

// So many objects of one kind, and bytes.
struct Amount {
  __u32 kind;
  __s32 objects;
  __s64 bytes;
};

// What an object is charged as.
struct Charge {
  __u16 kind;
  __u8 is_foreign;  // its memory is another device's
  __u8 has_record;
  __u32 account;
  __s64 bytes;
};

// A call only moves down this list. It can start at the second, and skip any.
enum CallState {
  kAdmitted,       // it has passed a gate
  kRunning,        // it is inside ib_uverbs
  kReregistering,  // an MR that it destroys or commits is one MR that is being replaced
  kCounted,        // a hook has counted what it made or destroyed
};

// What mlx5's firmware said of a command that it refused. The opcode and the syndrome are big-endian.
struct FirmwareVerdict {
  __u16 opcode;
  __u8 status;
  __u8 error;  // the driver's errno for it; 0 while there is no verdict
  __u32 syndrome;
};

// What a thread is doing inside ib_uverbs. Until it is settled, it has a reference to its account and to its payer.
struct Call {
  __u64 thread;  // 0 while its place is free
  __u64 ticket;  // differs from call to call, and is 0 once it has been settled
  __u64 argument;
  __u64 gate_epoch;
  __u32 account;       // the file's main account
  __u32 payer;         // that, or a side account
  __u32 far_workload;  // whose share it takes, if it is a far call
  __u16 gates;         // a bit for each copy of the gate that has seen it
  __u16 state;
  struct Command command;
  struct Amount claimed;
  __s64 pinned;  // by its last range, or kPeerMemory
  __s64 all_pinned;
  __u64 transition;  // as Field::transition, once a modify_qp has got so far
  // The object that is being destroyed, while it can still be read.
  __u64 old_object;
  struct Charge old_charge;
  // The firmware command that is under way, and the last that was refused.
  __u64 firmware_command;
  __u64 firmware_reply;
  struct FirmwareVerdict verdict;
  // To tell whether the thread is still in this call.
  __u64 task;
  __u64 registers;
  __u64 fingerprint;
};

enum { kPeerMemory = -1 };

// Kept only for an object whose kind, size or payer cannot be read from the kernel's structs.
struct Record {
  __s64 bytes;
  __u32 born;  // the lower half of its account's
  __u16 account;
  __u8 kind;
  __u8 is_foreign;  // its memory is another device's
};

struct CounterKey {
  __u64 cgroup;
  __u64 device;
};

struct AccountKey {
  __u64 ufile;
  __u64 cgroup;  // 0 for the main account
};

_Static_assert(sizeof(struct Rules) <= 4 << 20, "Linux 5.15 takes no larger value in a map");

// The daemon maps the arrays into its memory.
MAP(counters, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, kMaxCounters, __u32, struct Counter);
MAP(accounts, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, kMaxAccounts, __u32, struct Account);
MAP(reports, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, kMaxReports, __u32, struct Report);
MAP(rules, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, 2, __u32, struct Rules);
MAP(origins, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, kMaxOrigins, __u32, struct Origin);
MAP(report_index, BPF_MAP_TYPE_HASH, 0, kMaxReports, __u64, __u32);  // by hash
MAP(counter_index, BPF_MAP_TYPE_HASH, 0, kMaxCounters, struct CounterKey, __u32);
MAP(account_index, BPF_MAP_TYPE_HASH, 0, kMaxAccounts, struct AccountKey, __u32);
PLAIN_ARRAY(near_calls, kNearCalls, struct Call);
MAP(far_calls, BPF_MAP_TYPE_HASH, 0, kMaxCalls, __u64, struct Call);  // by thread
// The loader allocates it whole for a kernel that cannot grow it safely.
MAP(records, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, kMaxRecords, __u64, struct Record);

// It only wakes the daemon. The news is in the arrays, so none is lost however long the daemon is away.
RING(wakeups, 1 << 16);

enum { kNewsBytes = 1 << 18 };
RING(connections, kNewsBytes);

// Who made an id of rdma_cm. Its events come in a thread of the kernel's.
struct IdOwner {
  __u64 task;
  struct Process process;
};
MAP(id_owners, BPF_MAP_TYPE_LRU_HASH, 0, 8192, __u64, struct IdOwner);

// Linux 6.1 takes a key from the stack, but not through a FUNCTION's pointer.
#define KEY(value) (&(const __u64){value})

INLINE struct Counter* counter_at(__u32 slot) { return slot ? bpf_map_lookup_elem(&counters, &slot) : 0; }

// Visits the counter in `slot`, and then each ancestor. It changes `slot`. The verifier would lose track of a `level`
// of 32 bits on the stack.
#define for_each_level(counter, slot) \
  NOT_UNROLLED                        \
  for (__u64 level = 0; level < kMaxLevels && (counter = counter_at(slot)); ++level, slot = counter->parent)

INLINE struct Account* account_at(__u32 slot) { return slot ? bpf_map_lookup_elem(&accounts, &slot) : 0; }

INLINE struct Report* report_at(__u32 slot) { return slot ? bpf_map_lookup_elem(&reports, &slot) : 0; }

INLINE __u32 slot_in(void* index, const void* key) {
  const __u32* found = bpf_map_lookup_elem(index, key);
  return found ? *found : 0;
}

INLINE void wake_daemon(void) {
  if (swap(shared.has_news, 1) == 0) bpf_ringbuf_output(&wakeups, &shared.has_news, sizeof shared.has_news, 0);
}

#define set_bit(words, slot) set_bits((words)[below((slot) / 64, sizeof(words) / 8)], 1ULL << ((slot) % 64))
#define clear_bit(words, slot) clear_bits((words)[below((slot) / 64, sizeof(words) / 8)], 1ULL << ((slot) % 64))

FUNCTION announce_counter(__u32 slot) {
  set_bit(shared.changed_counters, slot);
  wake_daemon();
  return 0;
}

INLINE int note_overflow(__u32 table) {
  if (add(shared.overflows[below(table, kTables)], 1) == 1) wake_daemon();
  return 0;
}

// Takes the lowest clear bit, and returns its number plus one. In a crowd it gives up, and the next word is tried.
INLINE __u32 take_bit(__u64* word, __u64 never) {
  NOT_UNROLLED for (int tries = 0; tries < 4; ++tries) {
    const __u64 before = ONCE(*word);
    const __u64 bit = ~(before | never) & ((before | never) + 1);
    if (bit == 0) break;
    if (!(set_bits(*word, bit) & bit)) return __builtin_popcountll(bit - 1) + 1;
  }
  return 0;
}

struct SlotSearch {
  __u16 table;
  __u16 words;
  __u32 slot;
};

LOOP_BODY(search_word, struct SlotSearch* search) {
  const __u32 index = *turn;
  if (index >= search->words) return true;
  __u64* word = search->table == kCounterTable   ? &shared.counter_slots[below(index, kMaxCounters / 64)]
                : search->table == kAccountTable ? &shared.account_slots[below(index, kMaxAccounts / 64)]
                                                 : &shared.report_slots[below(index, kMaxReports / 64)];
  const __u32 bit = take_bit(word, index == 0);
  if (bit != 0) search->slot = index * 64 + bit - 1;
  return bit != 0;
}

// The lowest free slot of a table with so many, or 0.
INLINE __u32 take_slot(__u32 table, __u32 slots) {
  struct SlotSearch search = {table, slots / 64};
  loop(search_word, &search);
  return search.slot;
}

FUNCTION hold_in_race(struct Word* refs) {
  for (int tries = 0; refs && tries < 64; ++tries) {
    const __u64 before = ONCE(refs->bits);
    if (before == 0) break;
    if (swap_if(refs->bits, before, before + 1)) return true;
  }
  return false;
}

// Adds a reference, unless the last one has gone.
INLINE bool hold(__s64* refs) {
  const __s64 before = ONCE(*refs);
  return before != 0 && (swap_if(*refs, before, before + 1) || hold_in_race((struct Word*)refs));
}

// Returns whether it did.
INLINE bool raise_to(__s64* most, __s64 value) {
  for (int tries = 0; tries < 16; ++tries) {
    const __s64 before = ONCE(*most);
    if (before >= value) break;
    if (swap_if(*most, before, value)) return true;
  }
  return false;
}

INLINE bool is_process(const struct Process* process, __u32 pid, __u64 task) {
  return process->pid == pid && READ(TASK(task), group_leader, start_time) == process->started;
}

FUNCTION started_with_trial(void) { return is_process(&shared.trial, shared.trial.pid, bpf_get_current_task()); }

INLINE bool is_trial(__u64 thread) { return shared.trial.pid == thread >> 32 && started_with_trial(); }

// Whether this set of programs is the one that acts for the thread.
INLINE bool is_in_charge(__u64 thread) {
  return constants.generation == (is_trial(thread) ? shared.trial_generation : shared.generation);
}
