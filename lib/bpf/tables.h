// The memory that the kernel programs share with the loader and the daemon. It is C and C++ at once.
// A loaded meter outlives upgrades, so any change here needs a new kTablesFormat.
#pragma once

#include <linux/types.h>

#include "protocol/attempt.h"

#ifdef __cplusplus
namespace rdmacg::bpf {
#endif

enum {
  kTablesFormat = 3,

  // Slot 0 of the counters, the accounts and the reports stands for none.
  kMaxCounters = 16384,
  kMaxAccounts = 32768,
  kMaxCalls = 8192,
  kNearCalls = 1024,
  kMaxRecords = 262144,
  kMaxReports = 4096,
  kMaxEnded = 8192,  // of the counters, those of removed cgroups that wait for the daemon
  kMaxOrigins = 1024,
  kMaxDevices = 256,
  kMaxStreaks = 2048,
  kUserBuckets = 256,
  kMaxLevels = 65,  // the root, and 64 cgroups below it
  kNameBytes = 256,
  kCommandBytes = 16,

  // Times are on CLOCK_BOOTTIME in ns, or shifted right by the first of these. Bytes are shifted by the second.
  kCoarseShift = 27,
  kPageShift = 12,
};

// As Resource, in protocol/resource.h.
enum Key { kCq, kQp, kMr, kFmr, kAh, kSrq, kPd, kOther, kObjects, kContexts, kBytes, kUar, kKeys };

// The keys that are kinds of object, and so count in kObjects too.
enum { kKinds = ((1 << kObjects) - 1) | 1 << kUar };

static const __s64 kNoLimit = 0x7fffffffffffffff;
static const __u64 kTrialCgroup = ~0ULL;
// Its counters count nothing. They tell the daemon whose failure it is, where no device is open.
static const __u64 kNoDevice = 2;

// The tables that users can fill. shares.h says how much of each one workload may take.
enum Table { kCounterTable, kAccountTable, kCallTable, kRecordTable, kReportTable, kTables };

// Where a limit comes from, as the daemon wrote it down. The programs only pass its number on; 0 is for none.
struct Origin {
  __u16 number;
  char text[510];
};

struct Limits {
  __s64 enforced[kKeys];
  __s64 observed[kKeys];
  __u16 origins[kKeys][2];  // of each of those two
  __u32 may_use_reserve;
  __u32 terminate_after;  // 0 is never
};

// A table under a guarantee: so much is given out in parts, and so much is the common pool.
struct Split {
  __s64 guaranteed;
  __s64 pool;  // kNoLimit where the table has no guarantee
};

struct Splits {
  struct Split of[kKeys];
  __u64 observed;  // a bit for each key whose pool refuses nothing
};

// A workload's part of a table, and its `used` less that part. At the root, all parts together and the pool's use.
struct Stake {
  __s64 part;
  __s64 beyond;
};

struct Gauge {
  __s64 used;  // objects, and creates that have passed the gate
  __s64 held;  // objects
  __s64 peak;
  // The second is for a process that may use the reserve, so they differ only at the root. Once the cgroup has been
  // removed, the first is the least limit that was on the way to the root.
  __s64 limits[2];
  __s64 observed_limit;
  __u64 refused;
  __u64 would_refuse;
  __u32 peak_time;   // by kCoarseShift
  __u16 origins[2];  // of the limit, and of the observed one
};

// A job, a container or a user's slice, or else the innermost cgroup that root made above a process.
// A user can make fresh cgroups, but not fresh workloads.
struct Workload {
  __s64 taken[kTables];
  __u64 rewrites;     // commands that were rewritten after the gate, to break a limit
  __u64 has_overrun;  // a command that the gate could not judge has broken a limit
};

// In Counter::refs, once the daemon has read the counter. Only the daemon frees such a counter.
static const __s64 kDaemonsRef = 1LL << 40;

// The programs free a counter that is dropped as soon as nothing names it. Every workload is, from its start. One
// counter of a dropped cgroup that would have had a record is kLost.
enum Fate { kAlive, kKept, kDropped, kLost };

// What a cgroup uses of one device, descendants included. With device 0 it only holds the cgroup's Workload.
struct Counter {
  __s64 refs;  // one while it is listed, and one for each account, report and counter that names it
  __u64 cgroup;
  __u64 device;  // the inode of its folder in sysfs, above the kernel's own dev_t
  __u32 parent;
  __u32 paid_by;  // the workload whose share it takes
  __u16 is_listed;
  __u16 depth;  // 0 at the root
  __u32 is_limited;
  __u32 root_only;        // only root can make cgroups in it
  __u32 is_used;          // an account has been opened here or below
  __u32 is_part;          // of a job or container, whose record covers it
  __u32 has_record;       // the history will keep it
  __u32 may_use_reserve;  // here and below
  __u32 terminate_after;  // here and below
  __u32 fate;
  __u32 kept_for;  // the bucket of the user whose share of kMaxEnded it takes
  __u32 root;
  __u32 holder;  // the outermost job or container, which has the part for all below it; 0 outside those
  __u32 weight;  // of a holder, out of Shared::node_weight
  __u8 is_weighed;
  __u8 has_had_turn;  // to take its part
  __u8 is_rescued;    // it may also take what is kept for jobs to come
  __u16 splits;       // of a root: its place in Shared::splits, plus one; 0 without a guarantee
  __u64 ended;        // when the cgroup was removed, or later when its last context closed
  // Of the accounts whose leaf it is:
  __s64 accounts;
  __u64 opened;
  __u64 first_opened;
  __u32 first_uid;
  __u32 last_uid;
  // The same, and of the counters below that have been freed. Each object stands under its own kind alone.
  __u64 created[kKeys];
  __u64 held_at_end[kKeys];
  __u64 held_ticks[kKeys];  // the jiffies of all releases less those of all gains, modulo 2^64

  struct Workload workload;
  struct Stake stakes[kKeys];
  struct Gauge of[kKeys];
  char name[kNameBytes];  // the root has its device's
};

// What one cgroup holds through one open uverbs file. The main account is the opener's, and has the context.
// A side account is that of another cgroup which has made objects through the file, and each of those has a record.
struct Account {
  __s64 refs;  // one while it is open, and one for each program, call or side account that is using it
  __u64 is_open;
  __u64 born;  // tells it from earlier accounts in this slot
  __u64 file;
  __u64 ufile;
  __u64 context;  // null until the kernel has made one
  __u64 cgroup;
  __u32 main;             // 0 in a main account
  __u16 has_own_counter;  // else an ancestor of its cgroup pays, for want of room
  __u16 is_unlisted;
  __u32 leaf;
  __u32 workload;
  __u32 opener;
  __u32 holder;  // a process that has it now
  __u32 uid;
  __u32 driver;
  __u32 last_user;  // the process that last changed what it holds
  __u32 variants;   // reports that it has begun since `Shared::takings` was `taking`
  __u64 taking;
  __u64 scan;  // the last that found a holder

  // Of the whole file, in its main account.
  __u64 tickets;  // starts at the clock, so that it never repeats one of an earlier account in this slot
  __u64 begun;    // calls that may change what it holds
  __s64 running;  // those that are not settled
  __u32 doubts;   // rises whenever a hook seems to have been skipped
  __u16 has_sides;
  __u16 has_had_qps;

  __u64 is_correcting;
  __u32 doubts_cleared;  // by its last exact recount
  __u32 gate_epoch;      // at that recount
  __u64 next_recount;
  __s64 adopted_bytes;  // until its first recount, the most that its older MRs can have pinned; else -1
  __s64 records;
  __u64 ignores_bytes;  // a record found no room, so the sizes of its MRs are unknown
  __s64 held[kKeys];
  __s64 unsure[kKeys];  // claims of creates whose end was missed. They stand until a recount.
  char command[kCommandBytes];
};

// kNoLimit where there is none.
struct ProcessLimit {
  __s64 soft;
  __s64 hard;
};

enum ReportKind { kRefused, kObserved, kFailed, kOverQuota, kShutOut, kTerminated, kDeviceLost };

// The daemon's note that an event has the total `total` once it includes the first `count` of a report.
struct Stamp {
  __s64 event;
  __u64 total;
  __u64 count;
};

// In place of an origin's number.
enum { kPoolOrigin = 1 << 16 };

// A failure and its repeats. It stays until the daemon has them all on disk.
struct Report {
  __u64 word;  // 0 unless it is complete; else a part of `hash` in the upper half and the count in the lower
  __u64 hash;
  __u64 first_time;
  __u64 time;  // of the latest
  __u32 kind;
  __u32 key;
  __u32 error;
  __u32 leaf;
  __u32 workload;
  __u32 counter;  // whose limit or share it met
  __u32 origin;
  __u32 streak;  // for kTerminated
  __u32 pid;
  __u32 uid;
  __s64 limit;
  __s64 held;  // for kFailed, on the whole device
  __s64 part;  // of its workload, if it met the pool
  __s64 amount;
  __s64 bytes;
  __s64 pinned;                 // by the process
  struct ProcessLimit memlock;  // no limit if it does not bind the process
  struct ProcessLimit descriptors;
  __u64 network;  // the inode of the process's namespace
  char command[kCommandBytes];
  // The daemon writes the spare one and then switches, so one is whole wherever it is killed.
  __u64 stamp;
  struct Stamp stamps[2];
  struct Attempt attempt;  // for kFailed
};

enum ConnectionKind { kConnected, kDisconnected, kClosed, kPortChanged };

// Only a running daemon takes these. kClosed is for a context that has had QPs, and kPortChanged names no port.
struct ConnectionNews {
  __u64 time;
  __u64 cgroup;   // of the leaf, whose slot may have passed to another since
  __u64 context;  // its account's `born`; 0 for rdma_cm, which knows the peer's IP address
  __u32 kind;
  __u32 leaf;
  __u32 pid;
  __u32 uid;
  __s32 exit_status;  // as from wait(); -1 if the process goes on
  __u32 handle;
  __u32 peer_qp;
  __u8 has_gid;
  __u8 gid_index;
  __u8 port;
  __u8 unused;
  __u64 lid;
  __u64 gid[2];
  char command[kCommandBytes];
};

// The policy and the presets, each as a state machine over the bytes of a cgroup's path. State 0 matches nothing,
// and 1 is the root. Before each name comes '/' if root made the cgroup, and else 0.
enum { kMaxStates = 32768, kMaxTransitions = 1 << 20, kMaxTemplates = 7000 };
enum { kMaxPresetStates = 2048, kMaxPresetTransitions = 1 << 16 };
enum Preset { kNoPreset, kUserPreset, kWholePreset };  // the last is a job or a container

struct Presets {
  __u64 symbols;
  __u8 symbol_of[256];
  __u8 preset_of[kMaxPresetStates];
  __u16 next[kMaxPresetTransitions];
};

struct Rules {
  __u32 symbols;
  __u32 columns;  // devices with the same limits share one; 0 is for a device that is not listed
  __u64 devices[kMaxDevices];
  __u16 column_of[kMaxDevices];
  __u8 symbol_of[256];
  __u16 outcome_of[kMaxStates];
  __u16 next[kMaxTransitions];             // by state, then by symbol
  struct Limits templates[kMaxTemplates];  // by outcome, then by column
  struct Presets presets[2];               // one machine for containers and the others would have five times the states
};

// A process's refusals in a row.
struct Streak {
  __u64 process;  // its id in the upper half, and a part of its start in the lower
  __u64 length;
};

// A process id alone could pass to another process.
struct Process {
  __u64 pid;
  __u64 started;
};

// What the loader found out about the programs that it loaded.
struct Facts {
  __u64 build;   // a hash of the programs and of the command table
  __u64 module;  // tells this ib_uverbs from one that is loaded later
  __u64 driver;  // the same for mlx5_ib; 0 without it
  __u64 cm;      // and for rdma_ucm
  __u32 gates_are_lsm;
  __u32 sees_pins;
  __u32 reads_devx;
  __u32 only_counts;  // this kernel takes no gate
};

struct Shared {
  // Several sets of programs can be attached at once, and only one acts. That makes an upgrade one step.
  __u32 generation;
  __u32 trial_generation;
  struct Process trial;
  __u32 trial_counter;
  __u32 is_unloaded;
  struct Facts facts;

  struct Process measurer;  // it fills tables on purpose, and is not counted

  // By the daemon. Nothing is counted until root_cgroup is set.
  struct Process daemon;
  char owner[128];  // its runtime folder
  __u64 root_cgroup;
  __u32 hierarchy;
  __u32 rules;  // which of the two is in force
  __u32 wants_gates;
  __u32 is_disabled;  // the kernel takes its time to detach the gates, and this opens them at once
  __u32 gate_epoch;   // rises each time that the gates are attached
  __u64 scan;
  __u64 takings;            // rises each time that it takes reports
  struct Limits requested;  // for kMakeCounter
  __s64 boot_time;          // on the wall clock, in microseconds. Every daemon then gives a moment the same time.
  __u64 last_origin;
  __u32 has_pools;  // and some may be only observed
  __u32 has_observed_pools;
  __u32 node_weight;
  __u32 cpu_weight;
  __u32 cpu_words;  // in the kernel's masks
  struct Splits splits[kMaxDevices];

  // By the programs.
  __u64 has_news;
  __s64 taken[kTables];
  __u64 overflows[kTables];  // what went uncounted or unreported for want of room
  __u64 lost_records;
  __u64 has_lost_stops;  // news that a QP was stopped on purpose
  __s64 kept;            // counters whose fate is kKept
  __s64 kept_for[kUserBuckets];
  __s64 roots_end;
  __u32 roots[kMaxDevices];  // the slots of the root's counters, or 0
  __s64 accounts_end;        // no later slot has been used
  __u64 counter_slots[kMaxCounters / 64];
  __u64 account_slots[kMaxAccounts / 64];
  __u64 report_slots[kMaxReports / 64];
  __u64 changed_counters[kMaxCounters / 64];
  __u64 changed_reports[kMaxReports / 64];
  __u64 dropped_counters[kMaxCounters / 64];  // they may be ready to be freed
  __u64 holders[kMaxCounters / 64];           // the counters that have been given a part
  struct Streak streaks[kMaxStreaks];
};

// lib/loader/command_map.cpp gives each command one. kWatch takes nothing either, but its failure is reported.
enum Action { kUnknown, kPass, kWatch, kOpen, kCreate, kReregister, kDestroy };
// As Detail, in uverbs/command_table.h.
enum Detail { kNoDetail, kWriteMr, kNativeMr, kDevxUmem, kDevxObject };

struct Effect {
  __u8 action;
  __u8 kind;
  __u8 detail;
  __u8 unused;
};

enum { kWriteNumbers = 64, kCoreObjectIds = 32, kMethodIds = 16, kDriverRows = 32, kOpcodeRows = 16, kFormRows = 48 };

struct DriverRow {
  __u16 driver;
  __u16 object;
  struct Effect methods[kMethodIds];
};

struct OpcodeRow {
  __u16 opcode;
  __u16 kind;
};

// As Source and Form, in uverbs/argument_table.h.
struct ArgumentSource {
  __u8 field;
  __u8 size;
  __u8 offset;
  __u8 is_output;
  __u32 attribute;
};

struct FormRow {
  __u64 command;  // a CommandId
  __u64 verb;
  struct ArgumentSource sources[kArgumentSlots];
};

struct CommandTable {
  struct Effect writes[2 * kWriteNumbers];  // the extended ones come second
  struct Effect core[kCoreObjectIds * kMethodIds];
  struct DriverRow drivers[kDriverRows];
  struct OpcodeRow opcodes[kOpcodeRows];
  struct FormRow forms[kFormRows];
};

// A FUNCTION cannot take a pointer to a bare number.
struct Word {
  __u64 bits;
};

// What a command says that it will do.
struct Command {
  __u8 action;
  __u8 kind;
  __u8 on_demand;
  __u8 new_range;   // kReregister: `bytes` replaces the old size
  __u8 new_access;  // kReregister: `on_demand` replaces the old setting
  __u8 is_devx;
  __u16 driver;
  __u32 handle;   // kReregister
  __u8 names_mr;  // kReregister: the handle was an MR's when the call began
  __u8 by_write;
  __u16 may_be_peer;  // the gate found that its range may not be host memory
  __s64 bytes;
  __s64 old_bytes;     // kReregister: what the MR pins now
  __u64 start;         // of its range, or of the request of a modify_qp
  struct Word unread;  // an address of the command that is not in memory now
};

// Offsets into the structs of ib_uverbs, which has no BTF at most sites. The loader finds them by trial.
struct Layout {
  __u32 is_known;
  __u32 object_file;   // ib_uobject.ufile
  __u32 object_body;   // ib_uobject.object
  __u32 object_type;   // ib_uobject.uapi_object
  __u32 type_id;       // uverbs_api_object.id
  __u32 file_handles;  // ib_uverbs_file.idr
  __u32 file_context;  // ib_uverbs_file.ucontext
  __u32 mr_length;     // ib_mr.length
  __u32 mr_address;    // ib_mr.iova
  __u32 devx_id;       // devx_obj.obj_id, of mlx5_ib; 0 if no device could make one
};

// Belongs to one set of programs.
struct Constants {
  __u32 generation;
  __u16 gates_can_be_skipped;  // by fmod_ret, on a CPU where a thread was preempted inside every copy
  __u16 sees_peers;            // a hook tells when a range is another device's memory
  __u64 page_bytes;
  __u64 uverbs_write;  // the address of ib_uverbs_write, which tells a uverbs file from all others
  struct Layout layout;
  struct CommandTable table;
  // What the hooks last saw the trial do.
  __u64 seen_ufile;
  __u64 seen_object;
  __s64 seen_pinned;
};

// Requests to the program `control`, which never makes a hook skip, as the system calls on maps can.
enum Operation {
  kIdentify,  // -> the caller's pid, its start
  kWake,
  kMakeCounter,  // cgroup, device, parent plus kIsWhole for a job or container -> slot
  kFreeCounter,  // slot -> whether it was freed
  kFreeReport,   // slot, the count that is on disk -> whether it was freed
  kEndAccount,   // slot
  kSweep,        // settles the calls whose ends were missed
  kRecount,      // the first account, how many
  kSettlePart,   // slot
  kDecode,       // the address of a command, whether it is for write() -> command
};

static const __u64 kIsWhole = 1ULL << 32;

struct Request {
  __u64 operation;
  __u64 in[3];
  __u64 out[2];
  struct Command command;
};

#ifdef __cplusplus
}  // namespace rdmacg::bpf
#endif
