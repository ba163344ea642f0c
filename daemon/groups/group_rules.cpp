#include "daemon/groups/group_rules.h"

#include <algorithm>

namespace rdmacg::daemon {
namespace {

model::LimitOrigin override_origin(const Group& group) {
  using enum model::LimitOrigin::Kind;
  return group.is_run() ? model::LimitOrigin{run, "rdmactl run --limit", ""}
                        : model::LimitOrigin{set, "rdmactl set", group.path};
}

}  // namespace

GroupRules::GroupRules(const Group& group, std::vector<AppliedRule> matched, std::function<Count()> count_cpus)
    : count_cpus_(std::move(count_cpus)) {
  for (AppliedRule& each : matched) {
    rules_.push_back(each.rule);
    origins_.push_back(std::move(each.origin));
  }
  for (const policy::Rule& rule : group.overrides) rules_.push_back(&rule);
  if (!group.overrides.empty()) {
    origins_.resize(rules_.size(), std::make_shared<model::LimitOrigin>(override_origin(group)));
  }
}

bool GroupRules::has_per_cpu() const {
  const auto is_per_cpu = [](auto kind) { return kind == policy::Limit::Kind::per_cpu; };
  return std::ranges::any_of(rules_, [&](const policy::Rule* rule) {
    return policy::has_limit(rule->limits, is_per_cpu) || policy::has_limit(rule->backstop, is_per_cpu);
  });
}

ResolvedLimits GroupRules::limits_on(const Device& device) const {
  ResolvedLimits limits;
  if (rules_.empty()) return limits;
  const policy::Sizes sizes{[this] { return cpus_ ? *cpus_ : cpus_.emplace(count_cpus_()); },
                            [&](Resource resource) { return device.table_size(resource); }};
  const policy::Settings settings = policy::resolve(rules_, device.name, sizes);
  const auto origin_of = [&](const policy::Rule* rule) {
    return origins_[std::ranges::find(rules_, rule) - rules_.begin()];
  };
  const auto fill = [&](const PerResource<policy::Setting>& from, policy::LimitSet policy::Rule::*written,
                        ResolvedLimits::Set& into) {
    for (const Resource resource : kResources) {
      const auto& [value, rule] = from[resource];
      if (!value) continue;
      const bool is_per_cpu = (rule->*written)[resource].value_or(policy::Limit()).kind == policy::Limit::Kind::per_cpu;
      into[resource] = ResolvedLimit{*value, origin_of(rule), is_per_cpu};
    }
  };
  fill(settings.enforced, &policy::Rule::limits, limits.enforced);
  fill(settings.observed, &policy::Rule::limits, limits.observed);
  fill(settings.backstop, &policy::Rule::backstop, limits.backstop);
  // What `set` allows, a backstop allows too.
  for (const Resource key : policy::kBackstopResources) {
    const auto& [value, rule] = settings.enforced[key];
    const bool is_set = rule != nullptr && origin_of(rule)->kind == model::LimitOrigin::Kind::set;
    if (is_set && limits.backstop[key] && value.value_or(kMaxCount) > limits.backstop[key]->value) {
      limits.backstop[key] = limits.enforced[key];
    }
  }
  limits.terminate_after = settings.terminate_after.value;
  return limits;
}

}  // namespace rdmacg::daemon
