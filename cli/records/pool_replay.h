// What a guarantee would have done to the jobs that shared one node.
#pragma once

#include "cli/records/peak_record.h"
#include "cli/records/records.h"
#include "cli/records/replay.h"

namespace rdmacg::cli {

// `records` are of that node. Each job is taken to hold its peak from its start to its end, so this errs towards
// refusals.
std::vector<std::pair<const PeakRecord*, Replay::Excess>> replay_guarantee(const policy::Policy& policy,
                                                                           const NodeState& node,
                                                                           std::vector<const PeakRecord*> records);

}  // namespace rdmacg::cli
