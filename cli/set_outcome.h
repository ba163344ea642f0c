// What `set` has done for its target, and what it cannot do.
#pragma once

#include "base/json.h"
#include "cli/commands.h"
#include "policy/policy.h"

namespace rdmacg::cli {

// `reply` is that of the method Set.
void print_what_set_changed(const Arguments& arguments, bool is_rescue, const Json& reply);

// A limit that has been raised is no help while another is full, or while others hold the device's table.
void warn_of_obstacles(const Arguments& arguments, const policy::Rule& rule, const Json& reply);

}  // namespace rdmacg::cli
