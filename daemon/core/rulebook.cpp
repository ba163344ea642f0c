#include "daemon/core/rulebook.h"

#include <algorithm>

namespace rdmacg::daemon {

void Rulebook::replace(policy::Policy policy) {
  policy_ = std::move(policy);
  rules_ = policy_.rules();
  matcher_ = {};
  std::size_t number = 0;
  for (const policy::Rule* rule : rules_) matcher_.add(rule->cgroup, number++);
  for (const policy::Preset& preset : policy::presets()) matcher_.add(preset.name, number++);

  const auto per_cpu = [](const auto& limit) { return limit && limit->kind == policy::Limit::Kind::per_cpu; };
  follows_files_ = std::ranges::any_of(rules_, [&](const policy::Rule* rule) {
    return rule->backstop != policy::LimitSet{} || std::ranges::any_of(rule->limits.values, per_cpu);
  });
}

policy::Matcher::State Rulebook::step(const Group& parent, std::string_view name) const {
  return matcher_.step(parent.matches, name, parent.made_by_root && parent.root_only);
}

void Rulebook::match(Group& group) const {
  if (group.is_run) return;
  group.matches = group.parent == nullptr ? matcher_.root() : step(*group.parent, group.name);
  for (const std::size_t number : matcher_.rules(group.matches)) {
    if (number < rules_.size()) continue;
    const policy::Preset& preset = policy::presets()[number - rules_.size()];
    group.preset = preset.name;
    if (preset.is_job && group.job.empty()) group.job = policy::job_name(group.name);
  }
}

std::vector<const policy::Rule*> Rulebook::rules_of(const Group& group) const {
  std::vector<const policy::Rule*> found;
  for (const std::size_t number : matcher_.rules(group.matches)) {
    if (number < rules_.size()) found.push_back(rules_[number]);
  }
  for (const policy::Rule& rule : group.overrides) found.push_back(&rule);
  return found;
}

policy::Settings Rulebook::settings(Group& group, const std::string& device) const {
  const auto cpus = [&] {
    group.counts_cpus = true;
    return hierarchy_.cpus(group.path);
  };
  return policy::resolve(rules_of(group), device,
                         {cpus, [&](Resource resource) { return devices_.table_size(device, resource); }});
}

ledger::Limits Rulebook::limits(Group& group, const std::string& device) const {
  const policy::Settings resolved = settings(group, device);
  ledger::Limits limits;
  for (const Resource resource : kResources) {
    limits.enforced[resource] = resolved.enforced[resource].value;
    limits.observed[resource] = resolved.observed[resource].value;
  }
  return limits;
}

}  // namespace rdmacg::daemon
