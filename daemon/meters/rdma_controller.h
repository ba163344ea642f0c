// Reads the kernel's rdma cgroup controller: the rdma.max that others have written, and rdma.current.
#pragma once

#include "daemon/devices/device.h"
#include "daemon/groups/group.h"
#include "host/cgroups.h"

namespace rdmacg::daemon {

// The one of the controller's two keys, hca_handle and hca_object, that a resource counts in.
constexpr Resource controller_key(Resource resource) {
  return resource == Resource::hca_handle ? resource : Resource::hca_object;
}

// One of its files, by device and key. A value is empty for "max", and where the controller is off.
using RdmaValues = std::map<std::string, PerResource<std::optional<Count>>>;
RdmaValues read_rdma_file(const std::string& file);

class RdmaController {
 public:
  explicit RdmaController(const host::Hierarchy& hierarchy);

  // These are empty for a group that has not been used, or has gone.
  [[nodiscard]] RdmaValues rdma_max(const Group& group) const { return read(group, "rdma.max"); }
  [[nodiscard]] RdmaValues rdma_current(const Group& group) const { return read(group, "rdma.current"); }

  // The tightest rdma.max above a process, and what is held against it.
  [[nodiscard]] std::optional<model::Breach> tightest_limit(const host::Process& process, const Device& device,
                                                            Resource key) const;
  // The same, if it is full enough to have refused the process a moment ago.
  [[nodiscard]] std::optional<model::Breach> limit_met_by(pid_t pid, const Device& device, Resource key) const;
  // A group's own rdma.max, with nothing held.
  [[nodiscard]] std::optional<model::Breach> limit_of(const Group& group, const Device& device, Resource key) const;

 private:
  [[nodiscard]] RdmaValues read(const Group& group, const char* name) const;

  Result<host::Hierarchy> hierarchy_;  // the one that it is attached to
  bool has_our_groups_;                // that is the one which we follow
};

}  // namespace rdmacg::daemon
