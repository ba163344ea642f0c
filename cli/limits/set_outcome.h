// What `set` has done for its target, and what it cannot do.
#pragma once

#include "cli/common/filter.h"
#include "cli/limits/limit_change.h"
#include "policy/policy.h"

namespace rdmacg::cli {

void print_set_changes(const std::vector<LimitChange>& changes);

// A limit that has been raised is no help while another is full, or while others hold the device's table.
void warn_of_obstacles(const Filter& target, const policy::Rule& rule, const std::vector<LimitChange>& changes);

}  // namespace rdmacg::cli
