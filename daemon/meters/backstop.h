// Reads the kernel's rdma controller: the rdma.max that others have written, and rdma.current.
#pragma once

#include "daemon/devices/device_list.h"
#include "daemon/groups/reports.h"
#include "host/rdma_controller.h"

namespace rdmacg::daemon {

// The one of the controller's two keys that a resource counts in.
constexpr Resource controller_key(Resource resource) {
  return resource == Resource::hca_handle ? resource : Resource::hca_object;
}

class Backstop {
 public:
  explicit Backstop(const host::Hierarchy& hierarchy);

  // The controller knows only the current hca_handle and hca_object.
  [[nodiscard]] std::optional<Counts> counts(const Group& group, const Device& device) const;

  // By device. Empty for a group that has not been used, or has gone.
  [[nodiscard]] host::RdmaLimits rdma_max(const Group& group) const;

  // The tightest rdma.max above a process, and what is left of it. `key` is hca_handle or hca_object.
  [[nodiscard]] std::optional<model::Breach> tightest_limit(const host::Process& process, const Device& device,
                                                            Resource key) const;
  // The same, if it is full enough to have refused the process a moment ago.
  [[nodiscard]] std::optional<model::Breach> limit_met_by(pid_t pid, const Device& device, Resource key) const;
  // A group's own rdma.max, with nothing held.
  [[nodiscard]] std::optional<model::Breach> limit_of(const Group& group, const Device& device, Resource key) const;

 private:
  const host::Hierarchy& hierarchy_;
  Result<host::Hierarchy> rdma_hierarchy_;
  bool has_controller_;  // in the hierarchy that we follow
};

}  // namespace rdmacg::daemon
