// Leaves failures for the daemon. Repeats are merged here, so a job that spins costs it no more than one that does not.
#pragma once

#include "bpf/attempts.h"
#include "bpf/ledger.h"

struct Failure {
  __u32 kind;
  __u32 error;
  __s64 bytes;
  struct Breach breach;  // kFailed has only the key
};

static __always_inline struct ProcessLimit limit_of(const struct task_struct* task, __u32 which) {
  const struct rlimit* limit = (void*)READ(task, signal) + bpf_core_field_offset(struct signal_struct, rlim) +
                               which * bpf_core_type_size(struct rlimit);
  const __u64 soft = READ(limit, rlim_cur);
  const __u64 hard = READ(limit, rlim_max);
  return (struct ProcessLimit){soft > kNoLimit ? kNoLimit : soft, hard > kNoLimit ? kNoLimit : hard};
}

// The process may have ended before the daemon looks.
FUNCTION describe_process(struct Report* report) {
  const __u32 kIpcLock = 14;
  const __u32 kDescriptors = 7;
  const __u32 kMemlock = 8;
  const struct task_struct* task = TASK(bpf_get_current_task());
  const struct cred* credentials = READ(task, cred);
  if (!report) return 0;
  report->pid = bpf_get_current_pid_tgid() >> 32;
  report->uid = READ(credentials, euid.val);
  read_command(report->command, task);
  report->pinned = READ(task, mm, pinned_vm.counter) * constants.page_bytes;
  report->descriptors = limit_of(task, kDescriptors);
  report->memlock = limit_of(task, kMemlock);
  const __u64 capabilities = word_at((__u64)credentials + bpf_core_field_offset(struct cred, cap_effective));
  const bool is_exempt = (capabilities >> kIpcLock & 1) && READ(credentials, user_ns, level) == 0;
  if (is_exempt) report->memlock.soft = kNoLimit;
  return 0;
}

FUNCTION root_of(__u32 slot) {
  for (int level = 0; level < kMaxLevels; ++level) {
    const struct Node* node = node_at(slot);
    if (!node || node->parent == 0) break;
    slot = node->parent;
  }
  return slot;
}

FUNCTION fill_report(struct Report* report, __u32 slot, __u32 leaf, const struct Failure* failure) {
  if (!report || !failure) return 0;
  const struct Node* root = node_at(root_of(leaf));
  report->time = bpf_ktime_get_boot_ns();
  report->kind = failure->kind;
  report->key = failure->breach.key;
  report->error = failure->error;
  report->leaf = leaf;
  report->node = failure->breach.node;
  report->account = slot;
  report->limit = failure->breach.limit;
  report->held = failure->kind == kFailed && root ? root->of[below(report->key, kKeys)].held : failure->breach.held;
  report->amount = report->key == kBytes ? failure->bytes : 1;
  report->bytes = failure->bytes;
  return describe_process(report);
}

FUNCTION add_repeat(struct Report* report, __u64 hash) {
  for (int tries = 0; report && tries < 64; ++tries) {
    const __u64 word = ONCE(report->word);
    if (word >> 32 != hash) break;
    if ((__u32)word != ~0U && !swap_if(report->word, word, word + 1)) continue;
    report->time = bpf_ktime_get_boot_ns();
    return true;
  }
  return false;
}

static __always_inline __u64 mix(__u64 hash, __u64 value) { return (hash ^ value ^ hash >> 29) * 0x9e3779b97f4a7c15; }

// Failures with other arguments can have other causes, so each gets a report. But one context must not fill the table.
FUNCTION variant_of(struct Account* account, const struct Attempt* attempt) {
  const __u32 kMostVariants = 16;
  __u64 hash = 0;
  if (!account || !attempt) return 0;
  if (swap(account->taking, shared.takings) != shared.takings) account->variants = 0;
  for (int slot = 0; account->variants < kMostVariants && slot < kArgumentSlots; ++slot) {
    hash = mix(hash, attempt->arguments.values[slot]);
  }
  return hash >> 32 ^ attempt->arguments.verb;
}

// `attempt` may be null.
FUNCTION report_failure(__u32 slot, const struct Failure* failure, const struct Attempt* attempt) {
  struct Account* account = account_at(slot);
  if (!account || !failure) return 0;
  account->last_user = bpf_get_current_pid_tgid() >> 32;
  const __u32 leaf = account->leaf;
  const struct Breach* breach = &failure->breach;
  if (failure->kind == kRefused || failure->kind == kObserved) {
    climb(leaf, count_refusal_at, breach->key, failure->kind == kObserved);
  }
  __u64 hash = mix(bpf_get_current_pid_tgid() >> 32 << 32 | leaf, (__u64)breach->node << 48);
  hash = mix(hash, (__u32)variant_of(account, attempt));
  hash = mix(mix(hash, (__u64)failure->error << 16 | breach->key << 8 | failure->kind), breach->limit) >> 32 | 1U << 31;
  for (__u32 tries = 0; tries < 16; ++tries) {
    const __u32 index = (hash + tries) % kMaxReports;
    struct Report* report = bpf_map_lookup_elem(&reports, &index);
    if (!report || add_repeat(report, hash)) return 0;
    if (!swap_if(report->word, 0, 1)) continue;
    fill_report(report, slot, leaf, failure);
    __builtin_memset(&report->attempt, 0, sizeof report->attempt);
    if (attempt) {
      report->attempt = *attempt;
      ++account->variants;
    }
    swap(report->word, hash << 32 | 1);
    set_bit(shared.changed_reports, index);
    wake_daemon();
    return 0;
  }
  return note_overflow(kReportTable);
}
