#include "daemon/groups/overrides.h"

#include <utility>

namespace rdmacg::daemon {

ResourceSet resources_of(const policy::LimitSet& limits) {
  ResourceSet resources;
  for (const Resource resource : kResources) resources[resource] = limits[resource].has_value();
  return resources;
}

bool erase_limits(std::vector<policy::Rule>& rules, const ResourceSet& resources,
                  const std::function<bool(const policy::Rule&)>& is_meant) {
  bool changed = false;
  std::erase_if(rules, [&](policy::Rule& rule) {
    if (!is_meant(rule)) return false;
    for (const Resource resource : kResources) {
      if (resources[resource]) changed |= std::exchange(rule.limits[resource], std::nullopt).has_value();
    }
    return rule.is_empty();
  });
  return changed;
}

void assign_limits(std::vector<policy::Rule>& rules, const policy::Rule& rule) {
  erase_limits(rules, resources_of(rule.limits),
               [&](const policy::Rule& each) { return each.cgroup == rule.cgroup && each.device == rule.device; });
  rules.push_back(rule);
}

}  // namespace rdmacg::daemon
