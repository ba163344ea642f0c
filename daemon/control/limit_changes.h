// What a change does to a group's limits, as the interface's LimitChange.
#pragma once

#include "base/json.h"
#include "daemon/meters/meter.h"

namespace rdmacg::daemon {

Json limit_change(const Group& group, const Device& device, Resource resource, const char* kind,
                  std::optional<Count> before, std::optional<Count> after, Count held, const std::string& source);

// On one device.
std::vector<Json> limit_changes(const Group& group, const Device& device, const ResolvedLimits& before,
                                const ResolvedLimits& after, const Counts& counts);

// The limits of some groups as they were before a change.
class EarlierLimits {
 public:
  EarlierLimits(const GroupTree& tree, const DeviceList& devices) : tree_(&tree), devices_(&devices) {}

  void note(const Group& group);
  // Of the groups and devices that are still there.
  [[nodiscard]] Json changes(Meter& meter) const;

 private:
  const GroupTree* tree_;
  const DeviceList* devices_;
  std::map<std::uint64_t, std::map<std::uint32_t, ResolvedLimits>> by_group_and_device_;
};

}  // namespace rdmacg::daemon
