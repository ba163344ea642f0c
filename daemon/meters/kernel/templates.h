// The limits that the kernel programs give a new cgroup, before the daemon has heard of it.
#pragma once

#include "base/result.h"
#include "bpf/tables.h"
#include "daemon/devices/device.h"
#include "daemon/groups/rulebook.h"
#include "daemon/meters/kernel/origins.h"

namespace rdmacg::daemon {

// A limit that depends on the cgroup's cpuset is worked out for all `cpus` of the node, so it is never too low.
// Nor is one that depends on labels or on a request.
// If the policy does not fit, this fails and leaves rules that give no limit.
Result<> write_templates(const Rulebook& rulebook, const std::vector<const Device*>& devices, Count cpus,
                         Origins& origins, bpf::Rules& into);

}  // namespace rdmacg::daemon
