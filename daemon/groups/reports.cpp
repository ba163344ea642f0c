#include "daemon/groups/reports.h"

namespace rdmacg::daemon {

model::GroupReport describe_group(const Group& group, const GroupRules& rules) {
  model::GroupReport report{.path = group.path,
                            .kind = group.kind,
                            .job = group.job_name(),
                            .uid = group.owner(),
                            .started = group.started,
                            .preset = std::string(group.preset)};
  if (group.is_run()) return report;  // its limits name no cgroup
  for (const policy::Rule* rule : rules.all()) {
    report.rules.push_back({rule->cgroup, rule->device, rule->mode == policy::Mode::observe});
  }
  return report;
}

ResolvedLimits limits_under(model::MeterKind meter, const GroupRules& rules, const Device& device) {
  ResolvedLimits limits = rules.limits_on(device);
  if (meter == model::MeterKind::kernel) {
    for (const Resource resource : kResources) limits.enforced[resource] = binding_limit(limits, resource);
  }
  return limits;
}

EffectiveLimits limits_above(const Group& group, const GroupTree& tree, const Device& device, model::MeterKind meter) {
  EffectiveLimits effective;
  for (const Group* each = group.parent; each != nullptr; each = each->parent) {
    with_limits({}, limits_under(meter, tree.rules_of(*each), device), effective);
  }
  return effective;
}

Counts with_limits(Counts counts, const ResolvedLimits& limits, EffectiveLimits& effective) {
  for (const Resource resource : kResources) {
    model::Usage& usage = counts[resource];
    usage.limit = value_of(limits.enforced[resource]);
    usage.observed_limit = value_of(limits.observed[resource]);
    usage.effective_limit = effective[resource] = tighter(effective[resource], usage.limit);
  }
  return counts;
}

}  // namespace rdmacg::daemon
