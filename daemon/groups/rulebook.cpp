#include "daemon/groups/rulebook.h"

#include <algorithm>

#include "bpf/tables.h"

namespace rdmacg::daemon {

bool counts_cpus(const policy::Rule& rule) {
  const auto is_per_cpu = [](auto kind) { return kind == policy::Limit::Kind::per_cpu; };
  return has_limit(rule.limits, is_per_cpu) || has_limit(rule.backstop, is_per_cpu) ||
         has_limit(rule.may_request, is_per_cpu);
}

Rulebook::Rulebook(policy::Policy policy) : policy_(std::move(policy)), fingerprint_(policy::fingerprint(policy_)) {
  bool enforces = false;
  for (const policy::Rule* rule : policy_.rules()) {
    matcher_.add(rule->cgroup, rules_.size());
    rules_.push_back({rule,
                      std::make_shared<model::LimitOrigin>(
                          model::LimitOrigin{model::LimitOrigin::Kind::rule, rule->source, rule->cgroup}),
                      rule->needs_job_facts()});
    if (rule->mode == policy::Mode::enforce) {
      enforces = true;
      has_backstop_ |= limits_something(rule->backstop);
      enforces_limits_ |= limits_something(rule->limits) || rule->may_request != policy::LimitSet{};
    }
    follows_cpusets_ |= counts_cpus(*rule);
  }
  enforces_reserve_ = policy_.mode() == policy::Mode::enforce && policy_.has_reserve();
  enforces_limits_ |= has_backstop_ || enforces_reserve_;
  for (const policy::DeviceRule& entry : policy_.devices()) {
    if (entry.guarantee == policy::LimitSet{}) continue;
    has_guarantee_ = follows_cpusets_ = true;
    const bool is_enforced = entry.observes == PerResource<bool>{};
    enforces |= is_enforced;
    enforces_limits_ |= is_enforced;
  }
  if (policy_.meter() != policy::MeterChoice::shim) {
    std::vector<std::string_view> patterns;
    for (const AppliedRule& each : rules_) patterns.push_back(each.rule->cgroup);
    automaton_ = policy::make_automaton(patterns, {bpf::kMaxStates, bpf::kMaxTransitions});
  }
  std::size_t number = rules_.size();
  for (const policy::Preset& preset : policy::presets()) {
    if (!preset.is_for_rules_only) matcher_.add(preset.name, number);
    ++number;
  }

  // With no rule at all, "deny" is there for the limits of `set` and `run`.
  const bool only_observes =
      policy_.mode() == policy::Mode::observe || ((!rules_.empty() || has_guarantee_) && !enforces);
  denies_on_loss_ = policy_.on_daemon_loss() == policy::OnLoss::deny && !only_observes;
}

std::vector<AppliedRule> Rulebook::rules_at(const policy::Matcher::State& state) const {
  std::vector<AppliedRule> found;
  for (const std::size_t number : matcher_.rules(state)) {
    if (number < rules_.size()) found.push_back(rules_[number]);
  }
  return found;
}

const policy::Preset* Rulebook::preset_at(const policy::Matcher::State& state) const {
  const std::vector<std::size_t> numbers = matcher_.rules(state);
  const auto preset = std::ranges::lower_bound(numbers, rules_.size());
  return preset == numbers.end() ? nullptr : &policy::presets()[*preset - rules_.size()];
}

}  // namespace rdmacg::daemon
