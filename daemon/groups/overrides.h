// Edits to a list of rules that `set` made: a group's own, or those of the saved file.
#pragma once

#include <functional>

#include "policy/policy.h"

namespace rdmacg::daemon {

using ResourceSet = PerResource<bool>;

// Takes those limits out of the rules that `is_meant` picks, and says whether there were any.
bool erase_limits(std::vector<policy::Rule>& rules, const ResourceSet& resources,
                  const std::function<bool(const policy::Rule&)>& is_meant);

// Adds the rule, in place of what was set before for its resources, cgroup and device.
void assign_limits(std::vector<policy::Rule>& rules, const policy::Rule& rule);

// Takes out what would hide `saved`. A limit whose glob also covers other devices stays for each of those, by name.
bool give_way(std::vector<policy::Rule>& rules, const policy::Rule& saved, const std::vector<std::string>& devices);

}  // namespace rdmacg::daemon
