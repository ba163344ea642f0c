// The kernel's own `rdma` cgroup controller.
#pragma once

#include <map>

#include "host/cgroups.h"

namespace rdmacg::host {

// The hierarchy that it is attached to.
Result<Hierarchy> find_rdma_hierarchy();

bool has_rdma_controller(const Hierarchy& hierarchy);

// Whether this kernel cleans up after a cgroup that is removed with a limit in its rdma.max. One that does not crashes
// when the device is removed later. Linux 7.2 has the fix, commit c68095c4a4c9; the 6.1 and 6.12 series lack it.
bool kernel_frees_rdma_pools();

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

// Has `path` hand the controller to its children. From then on no process can join `path` itself,
// so this refuses where `may_take_processes` or the cgroup's owner could still want to.
Result<> enable_rdma_below(const Hierarchy& hierarchy, std::string_view path, bool may_take_processes);

}  // namespace rdmacg::host
