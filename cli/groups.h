// What commands share in reading the groups of a status report or of the history.
#pragma once

#include <functional>
#include <map>

#include "model/group_report.h"

namespace rdmacg::cli {

// In the order of devices and resources.
template <typename Visit>
void each_usage(const model::GroupReport& group, const Visit& visit) {
  for (const auto& [device, usage] : group.devices) {
    for (const Resource resource : kResources) {
      if (const auto& figures = usage[resource]) visit(device, resource, *figures);
    }
  }
}

// The groups that are shown in detail: those with a limit or a preset, and those outside jobs that have no
// cgroup listed below them. Any other group only adds up its children, or is a step of a job.
class Principals {
 public:
  Principals() = default;
  explicit Principals(const std::vector<model::GroupReport>& groups);

  // Parents come first. The answer for a group is final once its children have been added.
  void add(const model::GroupReport& group);
  [[nodiscard]] bool contains(std::string_view path) const { return reasons_.contains(path); }

 private:
  enum class Reason { own_settings, no_children };

  std::map<std::string, Reason, std::less<>> reasons_;
};

}  // namespace rdmacg::cli
