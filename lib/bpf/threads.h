// Where each thread's call is kept, and each process's refusals in a row.
#pragma once

#include "bpf/counters.h"

// Adding to a hash and deleting from it were a third of a command's cost. So a call has a place in an array, by its
// thread's id, and goes to the hash only if another has that place.
INLINE struct Call* near_call(__u64 thread) { return &near_calls[thread % kNearCalls]; }

INLINE struct Call* find_call(__u64 thread) {
  struct Call* call = near_call(thread);
  if (ONCE(call->thread) == thread) return call;
  return ONCE(shared.taken[kCallTable]) != 0 ? bpf_map_lookup_elem(&far_calls, KEY(thread)) : 0;
}

INLINE struct Call* current_call(__u64 thread) {
  struct Call* call = find_call(thread);
  return call && call->ticket != 0 ? call : 0;
}

static const struct Call kNewCall;

// The main account of the last call in the thread's place, which is most often the thread's own.
INLINE __u32 last_account(__u64 thread) { return ONCE(near_call(thread)->account); }

FUNCTION add_far_call(__u64 thread, __u32 workload) {
  if (!has_share(workload, kCallTable, kUsualWeight)) return false;
  if (bpf_map_update_elem(&far_calls, &thread, &kNewCall, BPF_NOEXIST) != 0) return false;
  count_taken(workload, kCallTable, 1);
  keep_counter(workload);
  struct Call* call = bpf_map_lookup_elem(&far_calls, &thread);
  if (!call) return false;
  call->thread = thread;
  call->far_workload = workload;
  return true;
}

// Null if there is no room in the workload's share. Its ticket and task are 0, and the caller sets the rest.
INLINE struct Call* add_call(__u64 thread, __u32 workload) {
  struct Call* call = near_call(thread);
  if (swap_if(call->thread, 0, thread)) return call;
  return add_far_call(thread, workload) ? bpf_map_lookup_elem(&far_calls, KEY(thread)) : 0;
}

FUNCTION remove_far_call(__u64 thread, __u32 workload) {
  if (bpf_map_delete_elem(&far_calls, &thread) != 0) return 0;
  count_taken(workload, kCallTable, -1);
  return put_counter(workload);
}

// Whoever clears `task` removes it.
INLINE void remove_call(struct Call* call, __u64 task) {
  const __u64 thread = call->thread;
  if (task == 0 || !swap_if(call->task, task, 0)) return;
  if (near_call(thread)->thread == thread) {
    swap(near_call(thread)->thread, 0);
  } else {
    remove_far_call(thread, call->far_workload);
  }
}

// A process that takes over the place of another starts afresh, so a streak is never too long.
INLINE struct Streak* streak_of(__u64 pid) { return &shared.streaks[below(pid % kMaxStreaks, kMaxStreaks)]; }

// Returns its length.
FUNCTION lengthen_streak(void) {
  const __u64 pid = bpf_get_current_pid_tgid() >> 32;
  const __u64 process = pid << 32 | (__u32)READ(TASK(bpf_get_current_task()), group_leader, start_time);
  struct Streak* streak = streak_of(pid);
  if (swap(streak->process, process) != process) streak->length = 0;
  return add(streak->length, 1);
}

INLINE void end_streak(__u64 thread) {
  struct Streak* streak = streak_of(thread >> 32);
  if (streak->process >> 32 == thread >> 32 && streak->length != 0) streak->length = 0;
}
