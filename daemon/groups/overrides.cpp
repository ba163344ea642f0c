#include "daemon/groups/overrides.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace rdmacg::daemon {

bool erase_limits(std::vector<policy::Rule>& rules, const ResourceSet& resources,
                  const std::function<bool(const policy::Rule&)>& is_meant) {
  bool changed = false;
  std::erase_if(rules, [&](policy::Rule& rule) {
    if (!is_meant(rule)) return false;
    if (policy::is_rescue(rule) && resources != ResourceSet{}) rule.may_use_reserve.reset();
    for (const Resource resource : kResources) {
      if (!resources[resource]) continue;
      if (rule.backstop[resource] == policy::Limit{policy::Limit::Kind::max}) rule.backstop[resource].reset();
      changed |= std::exchange(rule.limits[resource], std::nullopt).has_value();
    }
    return rule.is_empty();
  });
  return changed;
}

void assign_limits(std::vector<policy::Rule>& rules, const policy::Rule& rule) {
  ResourceSet resources;
  for (const Resource resource : kResources) resources[resource] = rule.limits[resource].has_value();
  erase_limits(rules, resources,
               [&](const policy::Rule& each) { return each.cgroup == rule.cgroup && each.device == rule.device; });
  rules.push_back(rule);
}

bool give_way(std::vector<policy::Rule>& rules, const policy::Rule& saved, const std::vector<std::string>& devices) {
  bool changed = false;
  std::vector<policy::Rule> kept;
  for (policy::Rule& rule : rules) {
    const auto in_both = [&](const std::string& name) {
      return glob_matches(rule.device, name) && glob_matches(saved.device, name);
    };
    policy::LimitSet hiding;
    if (glob_matches(saved.device, rule.device) || std::ranges::any_of(devices, in_both)) {
      for (const Resource resource : kResources) {
        if (saved.limits[resource]) std::swap(hiding[resource], rule.limits[resource]);
      }
    }
    if (hiding != policy::LimitSet{}) rule.may_use_reserve.reset();
    if (!rule.is_empty()) kept.push_back(rule);
    if (hiding == policy::LimitSet{}) continue;
    changed = true;
    for (const std::string& name : devices) {
      if (glob_matches(rule.device, name) && !in_both(name)) kept.push_back({rule.cgroup, name, rule.mode, hiding});
    }
  }
  rules = std::move(kept);
  return changed;
}

}  // namespace rdmacg::daemon
