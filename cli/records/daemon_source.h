// The records of this node's daemon.
#pragma once

#include "cli/records/records.h"

namespace rdmacg::cli {

// Without its origin.
NodeState read_node(const Selection& selection);
// With it, and called `name` if there is one.
NodeState read_exporting_node(const Selection& selection, const std::optional<std::string>& name);

// Each kind newest first. Running jobs and events get their host from `node`, which is not visited.
Cursor read_daemon(const Selection& selection, const NodeState& node, const Visitor& visitor);

}  // namespace rdmacg::cli
