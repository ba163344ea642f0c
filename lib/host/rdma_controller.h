// The kernel's own `rdma` cgroup controller.
#pragma once

#include <map>

#include "host/cgroups.h"

namespace rdmacg::host {

// The hierarchy that it is attached to.
Result<Hierarchy> find_rdma_hierarchy();

bool has_rdma_controller(const Hierarchy& hierarchy);

// From "rdma.max" or "rdma.current". Empty for "max", or where the controller is off.
std::optional<Count> read_rdma_value(const Hierarchy& hierarchy, std::string_view path, std::string_view file,
                                     std::string_view device, Resource resource);

// The whole of a cgroup's rdma.max, by device.
using RdmaLimits = std::map<std::string, PerResource<std::optional<Count>>>;
RdmaLimits read_rdma_limits(const Hierarchy& hierarchy, std::string_view path);

struct KernelLimit {
  std::string path;
  Count limit;
  Count held;

  [[nodiscard]] Count room() const { return limit - std::min(limit, held); }
};

// Every rdma.max from the process's cgroup of this moment upwards. `key` is hca_handle or hca_object.
std::vector<KernelLimit> kernel_limits(const Hierarchy& hierarchy, const Process& process, std::string_view device,
                                       Resource key);

}  // namespace rdmacg::host
