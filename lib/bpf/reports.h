// Leaves failures for the daemon. Repeats are merged here, so a job that spins costs it no more than one that does not.
#pragma once

#include "bpf/attempts.h"
#include "bpf/endings.h"
#include "bpf/ledger.h"

// The caller has references to its counters.
struct Failure {
  __u16 kind;
  __u16 error;
  __u32 account;  // 0 if there was no room for one
  __u32 leaf;
  __u32 workload;
  __s64 bytes;
  struct Breach breach;  // kFailed has only the key
  __u64 task;            // 0 for the current one
};

INLINE struct ProcessLimit limit_of(const struct task_struct* task, __u32 which) {
  const struct rlimit* limit = (void*)READ(task, signal) + bpf_core_field_offset(struct signal_struct, rlim) +
                               which * bpf_core_type_size(struct rlimit);
  const __u64 soft = READ(limit, rlim_cur);
  const __u64 hard = READ(limit, rlim_max);
  return (struct ProcessLimit){soft > kNoLimit ? kNoLimit : soft, hard > kNoLimit ? kNoLimit : hard};
}

// The process may have ended before the daemon looks.
FUNCTION describe_process(struct Report* report, __u64 address) {
  const __u32 kIpcLock = 14;
  const __u32 kDescriptors = 7;
  const __u32 kMemlock = 8;
  const struct task_struct* task = TASK(address ? address : bpf_get_current_task());
  const struct cred* credentials = READ(task, cred);
  if (!report) return 0;
  report->pid = READ(task, tgid);
  report->network = READ(task, nsproxy, net_ns, ns.inum);
  report->uid = READ(credentials, euid.val);
  read_command(report->command, task);
  report->pinned = READ(task, mm, pinned_vm.counter) * constants.page_bytes;
  report->descriptors = limit_of(task, kDescriptors);
  report->memlock = limit_of(task, kMemlock);
  const __u64 capabilities = word_at((__u64)credentials + bpf_core_field_offset(struct cred, cap_effective));
  const bool may_lock_all = (capabilities >> kIpcLock & 1) && READ(credentials, user_ns, level) == 0;
  if (may_lock_all) report->memlock.soft = kNoLimit;
  return 0;
}

// A device is removed by some other process than those that it hits.
FUNCTION describe_holder(struct Report* report, __u32 slot) {
  const struct Account* account = account_at(slot);
  if (!report || !account) return 0;
  report->pid = account->last_user;
  report->uid = account->uid;
  __builtin_memcpy(report->command, account->command, kCommandBytes);
  return 0;
}

FUNCTION root_of(__u32 slot) {
  const struct Counter* counter;
  for_each_level(counter, slot) {
    if (counter->parent == 0) break;
  }
  return slot;
}

// Of the rules on the way to the root, the least. 0 is never.
FUNCTION terminate_after(__u32 slot) {
  const struct Counter* counter;
  __u32 least = -1;
  for_each_level(counter, slot) {
    if (counter->terminate_after - 1 < least) least = counter->terminate_after - 1;
  }
  return least + 1;
}

FUNCTION count_refusal(__u32 slot, __u32 key, __u32 is_observed) {
  struct Counter* counter;
  for_each_level(counter, slot) {
    struct Gauge* gauge = &counter->of[below(key, kKeys)];
    add(*(is_observed ? &gauge->would_refuse : &gauge->refused), 1);
  }
  return 0;
}

FUNCTION fill_report(struct Report* report, const struct Failure* failure) {
  if (!report || !failure) return 0;
  const struct Counter* root = counter_at(root_of(failure->leaf));
  const struct Counter* limited = counter_at(failure->breach.counter);
  const __u64 key = below(failure->breach.key, kKeys);
  __builtin_memset(report, 0, sizeof *report);
  if (!root) return 0;
  const struct Gauge* gauge = &(limited ? limited : root)->of[key];
  report->first_time = report->time = bpf_ktime_get_boot_ns();
  report->kind = failure->kind;
  report->key = key;
  report->error = failure->error;
  report->leaf = failure->leaf;
  report->workload = failure->workload;
  report->counter = failure->breach.counter;
  report->limit = failure->breach.limit;
  // A reserve has no origin here, and nor has a share of our own tables.
  if (report->limit == gauge->limits[1]) report->origin = gauge->origins[0];
  if (failure->kind == kObserved) report->origin = gauge->origins[1];
  if (failure->breach.is_pool) {
    const struct Counter* leaf = counter_at(failure->leaf);
    const struct Counter* holder = leaf ? counter_at(leaf->holder) : 0;
    report->origin = kPoolOrigin;
    report->part = holder ? holder->stakes[key].part : 0;
  }
  if (failure->kind == kTerminated) report->streak = terminate_after(failure->leaf);
  report->held = failure->kind == kFailed ? gauge->held : failure->breach.held;
  report->amount = key == kBytes ? failure->bytes : 1;
  report->bytes = failure->bytes;
  return failure->kind == kDeviceLost ? describe_holder(report, failure->account)
                                      : describe_process(report, failure->task);
}

INLINE void announce_report(__u32 slot) {
  if (ONCE(shared.changed_reports[below(slot / 64, kMaxReports / 64)]) >> slot % 64 & 1) return;
  set_bit(shared.changed_reports, slot);
  wake_daemon();
}

// The upper half of a report's word.
INLINE __u64 tag_of(__u64 hash) { return hash >> 32 | 1; }

FUNCTION add_repeat(__u64 hash) {
  const __u32 slot = slot_in(&report_index, &hash);
  struct Report* report = report_at(slot);
  for (int tries = 0; report && tries < 64; ++tries) {
    const __u64 word = ONCE(report->word);
    if (word >> 32 != tag_of(hash)) break;
    if ((__u32)word != ~0U && !swap_if(report->word, word, word + 1)) continue;
    report->time = bpf_ktime_get_boot_ns();
    announce_report(slot);
    return true;
  }
  return false;
}

INLINE int add_report(__u64 hash, const struct Failure* failure, const struct Attempt* attempt) {
  const __u32 slot = take_slot(kReportTable, kMaxReports);
  struct Report* report = report_at(slot);
  if (!report) return note_overflow(kReportTable);
  fill_report(report, failure);
  if (attempt) report->attempt = *attempt;
  keep_counter(failure->leaf);
  keep_counter(failure->workload);
  count_taken(failure->workload, kReportTable, 1);
  report->hash = hash;
  bpf_map_update_elem(&report_index, KEY(hash), &slot, BPF_ANY);
  swap(report->word, tag_of(hash) << 32 | 1);
  announce_report(slot);
  return 0;
}

// Unless it has been repeated since the daemon read that count. Returns whether it was freed.
FUNCTION free_report(__u32 slot, __u32 count) {
  struct Report* report = report_at(slot);
  if (!report || !swap_if(report->word, tag_of(report->hash) << 32 | count, 0)) return false;
  if (slot_in(&report_index, KEY(report->hash)) == slot) bpf_map_delete_elem(&report_index, KEY(report->hash));
  count_taken(report->workload, kReportTable, -1);
  put_counter(report->workload);
  put_counter(report->leaf);
  clear_bit(shared.report_slots, slot);
  return true;
}

INLINE __u64 mix(__u64 hash, __u64 value) { return (hash ^ value ^ hash >> 29) * 0x9e3779b97f4a7c15; }

// Failures with other arguments can have other causes, so each gets a report. But one context must not fill the table.
FUNCTION variant_of(struct Account* account, const struct Attempt* attempt) {
  const __u32 kMostVariants = 16;
  __u64 hash = 0;
  if (!attempt) return 0;
  if (account && swap(account->taking, shared.takings) != shared.takings) account->variants = 0;
  if (!account) hash = mix(hash, attempt->part.address);
  for (int slot = 0; (!account || account->variants < kMostVariants) && slot < kArgumentSlots; ++slot) {
    hash = mix(hash, attempt->arguments.values[slot]);
  }
  return hash >> 32 ^ attempt->arguments.verb;
}

// The workload's own counter, unless the limit that was met is further down.
FUNCTION top_of_workload(__u32 slot, __u32 limited) {
  const struct Counter* counter;
  for_each_level(counter, slot) {
    if (counter->paid_by == 0 || slot == limited) break;
  }
  return slot;
}

INLINE __u64 hash_of(const struct Failure* failure, __u64 detail) {
  const struct Breach* breach = &failure->breach;
  const __u64 what = (__u64)failure->error << 16 | breach->key << 8 | failure->kind;
  return mix(mix(mix(mix(mix(0, (__u64)failure->leaf << 32 | breach->counter), what), breach->limit), detail), 0);
}

// `attempt` may be null. Past its share, a workload's failures are merged across its processes and cgroups.
FUNCTION report_failure(struct Failure* failure, const struct Attempt* attempt) {
  if (!failure) return 0;
  struct Account* account = account_at(failure->account);
  const __u64 pid = failure->task ? READ(TASK(failure->task), tgid) : bpf_get_current_pid_tgid() >> 32;
  if (account && failure->kind != kDeviceLost) account->last_user = pid;
  if (failure->kind == kRefused || failure->kind == kTerminated || failure->kind == kObserved) {
    count_refusal(failure->leaf, failure->breach.key, failure->kind == kObserved);
  }
  // A report keeps its counter, and with the daemon away those are needed for records.
  if (shared.kept >= kFewEnded) failure->leaf = top_of_workload(failure->leaf, failure->breach.counter);
  __u64 hash = hash_of(failure, pid << 32 | (__u32)variant_of(account, attempt));
  if (add_repeat(hash)) return 0;
  // Reports keep the counters of ended jobs, and the last are for the limits of running ones.
  if (shared.kept >= kFewEnded && shared.taken[kCounterTable] >= kMaxCounters / 8 * 7)
    return note_overflow(kReportTable);
  if (has_share(failure->workload, kReportTable, kReportWeight)) {
    if (account && attempt) ++account->variants;
  } else {
    failure->leaf = top_of_workload(failure->leaf, failure->breach.counter);
    if (add_repeat(hash = hash_of(failure, 0))) return 0;
    if (!has_share(failure->workload, kReportTable, 2 * kReportWeight)) return note_overflow(kReportTable);
  }
  return add_report(hash, failure, attempt);
}

// Of the account's cgroup.
FUNCTION report_breach(__u32 slot, __u32 kind, const struct Breach* breach, __s64 bytes) {
  const struct Account* account = account_at(slot);
  if (!account || !breach) return 0;
  struct Failure failure = {kind, 0, slot, account->leaf, account->workload, bytes, *breach};
  return report_failure(&failure, 0);
}

FUNCTION report_no_share(__u32 leaf, __u32 workload, __u32 table, __u32 key) {
  const __s64 taken = taken_by(workload, table);
  struct Failure failure = {kOverQuota, 0, 0, leaf, workload, 0, {workload, key, .limit = taken, .held = taken}};
  return report_failure(&failure, 0);
}
