#include "policy/policy.h"

#include "base/text.h"

namespace rdmacg::policy {

std::vector<const Rule*> Policy::rules() {
  const bool on_trial = mode() == Mode::observe;
  std::vector<const Rule*> all;
  for (File& file : files) {
    for (Rule& rule : file.rules) {
      rule.on_trial = on_trial;
      all.push_back(&rule);
    }
  }
  return all;
}

Settings resolve(const std::vector<const Rule*>& rules, std::string_view device, const Sizes& sizes) {
  Settings settings;
  for (const Rule* rule : rules) {
    if (!glob_matches(rule->device, device)) continue;
    const auto apply = [&](const LimitSet& limits, PerResource<Setting>& into) {
      for (const Resource resource : kResources) {
        if (const auto& limit = limits[resource]) into[resource] = {evaluate(*limit, resource, sizes), rule};
      }
    };
    if (rule->mode_in_force() == Mode::observe) {
      apply(rule->limits, settings.observed);
      continue;
    }
    apply(rule->limits, settings.enforced);
    apply(rule->backstop, settings.backstop);
    if (rule->terminate_after) {
      settings.terminate_after = {rule->terminate_after == Count{0} ? std::nullopt : rule->terminate_after, rule};
    }
  }
  return settings;
}

}  // namespace rdmacg::policy
