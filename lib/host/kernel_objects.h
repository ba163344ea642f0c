// What the kernel's resource tracker knows of a device, as `rdma res` shows it. It sees processes
// without the shim, but lists neither AHs nor memory windows. A call can take seconds.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "base/result.h"
#include "protocol/resource.h"

namespace rdmacg::host {

inline constexpr std::array kListedResources{Resource::pd, Resource::cq, Resource::qp, Resource::mr, Resource::srq};

// How much of a table is taken, by anyone. AHs are inferred from the users of PDs.
Result<Count> count_in_use(const std::string& device, Resource resource);

// The same by process. The kernel's own objects, and those whose creator has ended, are under 0.
Result<std::map<pid_t, Count>> count_by_process(const std::string& device, Resource resource);

// By the process that opened their context: its contexts, and with `with_objects` the listed kinds.
Result<std::map<pid_t, PerResource<Count>>> count_by_opener(const std::string& device, bool with_objects);

}  // namespace rdmacg::host
