// RDMACG_RUN: the `rdmactl run` commands that a process is under, outermost first, as
// "ID:KEY=VALUE,KEY=VALUE;ID:...". A job may change it, because these limits only add to the policy's.
#pragma once

#include "policy/limit.h"

namespace rdmacg::policy {

inline constexpr std::size_t kMaxRunDepth = 8;

struct Run {
  std::string id;  // up to 16 hex digits
  LimitSet limits;
};

// Leaves out what it cannot read.
std::vector<Run> parse_run_chain(std::string_view chain);

Result<std::string> extend_run_chain(std::string_view chain, const Run& run);

// What a run's group is called below its cgroup.
inline std::string run_group_name(std::string_view id) { return "@run-" + std::string(id); }

}  // namespace rdmacg::policy
