#pragma once

#include <map>
#include <set>

#include "model/group_report.h"

namespace rdmacg::cli {

// The groups that are shown in detail: those with a limit or a preset, and those outside jobs and containers
// that have no cgroup listed below them. Any other group only adds up its children, or is a part of a job or container.
class MainGroups {
 public:
  MainGroups() = default;
  explicit MainGroups(const std::vector<model::GroupReport>& groups);

  // Parents come first. The answer for a group is final once its children have been added.
  void add(const model::GroupReport& group);
  [[nodiscard]] bool contains(std::string_view path) const { return reasons_.contains(path); }
  // Whether it is below a job or a container that has been added.
  [[nodiscard]] bool is_part(const model::GroupReport& group) const;

 private:
  enum class Reason { own_settings, no_children };

  std::map<std::string, Reason, std::less<>> reasons_;
  std::set<std::string, std::less<>> containers_;
};

}  // namespace rdmacg::cli
