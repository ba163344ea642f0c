// The kernel's resource tracker names the thread that made an object, and nobody once that has ended, as in a program
// that has daemonized. This finds who has such objects now, by asking the contexts themselves.
#pragma once

#include <set>

#include "daemon/devices/holdings.h"
#include "host/cgroups.h"

namespace rdmacg::daemon {

// A process that the meter misses, with what its contexts hold.
struct ContextHolder {
  model::Holder::Identity identity;
  PerResource<Count> held;
  PerResource<bool> may_hold_more;  // than a context can list
};

// It looks through every process. A context that several share goes to one of `creators`, if it can.
std::map<pid_t, ContextHolder> find_context_holders(const Device& device, const std::set<pid_t>& metered,
                                                    const std::set<pid_t>& creators, const host::Hierarchy& hierarchy);

}  // namespace rdmacg::daemon
