// Finds the cause of a failure. It only computes: whoever calls it gathers the evidence.
#pragma once

#include "daemon/events/failure.h"
#include "host/process.h"

namespace rdmacg::daemon {

// What is known of the node just after a failure.
struct Evidence {
  std::optional<host::LockedMemory> locked_memory;  // empty if RLIMIT_MEMLOCK does not bind the process
  std::vector<Holding> holdings;                    // below the limit that was met, or else on the whole device
  std::optional<Count> table_use;                   // the kernel's own count, once it has been asked
};

// The event has no id, times or counts yet.
model::Event diagnose(const Failure& failure, const Evidence& evidence);

// For a failure with a breach, which needs no evidence: its cause, and the line that the job is told.
model::Cause cause_of_breach(const Failure& failure);
std::string breach_message(const Failure& failure);

// Whether a full table is a possible cause.
bool may_be_full_table(const Failure& failure);
bool is_table_full(Count in_use, Count table_size);

}  // namespace rdmacg::daemon
