// How much of each table one workload may take. A share shrinks with the square of the table's free part, so a
// workload that takes all it can leaves room for the next, and one that holds little is the last to be turned away.
#pragma once

#include "bpf/maps.h"

// In quarters. With 8, a lone workload can take half of the table.
enum { kCounterWeight = 1, kReportWeight = 2, kUsualWeight = 8, kEndedWeight = 256 };

INLINE bool is_below_share(__s64 own, __s64 all, __s64 size, __s64 weight) {
  const __s64 free = size - all;
  return free > 0 && 4 * own * size < weight * free * free;
}

INLINE __s64 taken_by(__u32 workload, __u32 table) {
  const struct Counter* counter = counter_at(workload);
  return counter ? counter->workload.taken[below(table, kTables)] : 0;
}

// Whether the workload may take another entry.
INLINE bool has_share(__u32 workload, __u32 table, __u32 weight) {
  const __s64 size = table == kCounterTable   ? kMaxCounters
                     : table == kAccountTable ? kMaxAccounts
                     : table == kCallTable    ? kMaxCalls
                     : table == kRecordTable  ? kMaxRecords
                                              : kMaxReports;
  return is_below_share(taken_by(workload, table), shared.taken[below(table, kTables)], size, weight);
}

// Returns what the workload has taken then.
INLINE __s64 count_taken(__u32 workload, __u32 table, __s64 change) {
  struct Counter* counter = counter_at(workload);
  add(shared.taken[below(table, kTables)], change);
  return counter ? add(counter->workload.taken[below(table, kTables)], change) : 0;
}
