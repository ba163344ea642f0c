// How much of each table one workload may take. A share shrinks with the square of the table's free part, so a
// workload that takes all it can leaves room for the next, and one that holds little is the last to be turned away.
#pragma once

#include "bpf/maps.h"

// In quarters. With 8, a lone workload can take half of the table.
enum { kNodeWeight = 1, kReportWeight = 2, kUsualWeight = 8, kEndedWeight = 256 };

static __always_inline bool is_below_share(__s64 own, __s64 all, __s64 size, __s64 weight) {
  const __s64 free = size - all;
  return free > 0 && 4 * own * size < weight * free * free;
}

static __always_inline __s64 taken_by(__u32 guard, __u32 table) {
  const struct Node* node = node_at(guard);
  return node ? node->guard.taken[below(table, kTables)] : 0;
}

// Whether the guard may take another entry.
FUNCTION has_share(__u32 guard, __u32 table, __u32 weight) {
  const __s64 size = table == kNodeTable      ? kMaxNodes
                     : table == kAccountTable ? kMaxAccounts
                     : table == kCallTable    ? kMaxCalls
                     : table == kRecordTable  ? kMaxRecords
                                              : kMaxReports;
  return is_below_share(taken_by(guard, table), shared.taken[below(table, kTables)], size, weight);
}

// Returns what the guard has taken then.
FUNCTION count_taken(__u32 guard, __u32 table, __s64 change) {
  struct Node* node = node_at(guard);
  add(shared.taken[below(table, kTables)], change);
  return node ? add(node->guard.taken[below(table, kTables)], change) : 0;
}
