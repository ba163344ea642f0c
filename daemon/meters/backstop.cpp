#include "daemon/meters/backstop.h"

#include <algorithm>

namespace rdmacg::daemon {

Backstop::Backstop(const host::Hierarchy& hierarchy)
    : hierarchy_(hierarchy),
      rdma_hierarchy_(host::find_rdma_hierarchy()),
      has_controller_(host::has_rdma_controller(hierarchy)) {}

std::optional<Counts> Backstop::counts(const Group& group, const Device& device) const {
  if (!has_controller_ || group.is_run() || group.gone) return std::nullopt;
  Counts counts;
  for (const Resource key : policy::kBackstopResources) {
    const auto current = host::read_rdma_value(hierarchy_, group.path, "rdma.current", device.name, key);
    if (!current) return std::nullopt;
    counts[key].current = *current;
  }
  return counts;
}

host::RdmaLimits Backstop::rdma_max(const Group& group) const {
  if (!has_controller_ || group.is_run() || group.parent == nullptr || !group.started || group.gone) return {};
  return host::read_rdma_limits(hierarchy_, group.path);
}

// The kernel charges the cgroup that the process is in now, which need not be the one that opened the device.
std::optional<model::Breach> Backstop::tightest_limit(const host::Process& process, const Device& device,
                                                      Resource key) const {
  if (!rdma_hierarchy_) return std::nullopt;
  const std::vector<host::KernelLimit> limits = host::kernel_limits(*rdma_hierarchy_, process, device.name, key);
  const auto tightest = std::ranges::min_element(limits, {}, &host::KernelLimit::room);
  if (tightest == limits.end()) return std::nullopt;
  return model::Breach{tightest->limit, tightest->held, tightest->path, key};
}

std::optional<model::Breach> Backstop::limit_met_by(pid_t pid, const Device& device, Resource key) const {
  const auto process = host::Process::open(pid);
  const auto limit = process ? tightest_limit(*process, device, key) : std::nullopt;
  // Other processes may have freed a few objects since.
  return limit && limit->held + std::max<Count>(limit->limit / 50, 1) >= limit->limit ? limit : std::nullopt;
}

std::optional<model::Breach> Backstop::limit_of(const Group& group, const Device& device, Resource key) const {
  if (!has_controller_ || group.gone) return std::nullopt;
  const auto limit = host::read_rdma_value(hierarchy_, group.path, "rdma.max", device.name, key);
  return limit ? std::optional(model::Breach{*limit, 0, group.path, key}) : std::nullopt;
}

}  // namespace rdmacg::daemon
