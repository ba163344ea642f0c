#include "daemon/groups/reports.h"

namespace rdmacg::daemon {

namespace {

// A job, a container, or a cgroup outside those whose own processes have used a device.
bool stands_alone(const Group& group) {
  const Group* whole = group.job_group() != nullptr ? group.job_group() : group.container();
  return whole != nullptr ? whole == &group : group.used_directly;
}

}  // namespace

model::GroupReport describe_group(const Group& group, const GroupRules& rules) {
  model::GroupReport report{.path = group.path,
                            .kind = group.kind,
                            .job = group.job_name(),
                            .uid = group.owner(),
                            .started = group.started,
                            .preset = std::string(group.preset),
                            .labels = group.labels(),
                            .request = group.facts.request,
                            .cpus = group.first_cpus,
                            .overlaps = !stands_alone(group)};
  if (group.is_run()) return report;  // its limits name no cgroup
  for (const policy::Rule* rule : rules.all()) {
    if (rule->is_request) continue;
    report.rules.push_back({rule->cgroup, rule->device, rule->mode == policy::Mode::observe, rule->match,
                            rule->may_use_reserve.value_or(false)});
  }
  return report;
}

bool is_recorded(const Group& group, const GroupRules& rules) {
  return group.started && !group.is_run() && (!group.preset.empty() || !rules.all().empty() || stands_alone(group));
}

model::Holder::Identity holder_in(const Group& group, uid_t uid, pid_t pid, std::string command) {
  const Group* job = group.job_group();
  return {(job != nullptr ? *job : group).path, job != nullptr ? job->job.label() : "", uid, pid, std::move(command)};
}

model::Place place_of(const Group& group) {
  using enum model::Place::Kind;
  const std::map<std::string_view, model::Place::Kind> by_preset{
      {"@slurm-job", slurm}, {"@pbs-job", pbs}, {"@lsf-job", lsf}, {"@container", container}, {"@user", login}};
  const Group* unit = nullptr;
  for (const Group* each = &group; each != nullptr; each = each->parent) {
    if (each->job_name().is_pod()) return {pod};
    if (each->name.starts_with("user@")) return {user_service, each->name};
    if (by_preset.contains(each->preset)) return {by_preset.at(each->preset)};
    if (unit == nullptr && each->name.ends_with(".service")) unit = each;
  }
  return unit == nullptr ? model::Place{} : model::Place{service, unit->name};
}

ResolvedLimits binding_limits(const GroupRules& rules, const Device& device) {
  ResolvedLimits limits = rules.limits_on(device);
  for (const Resource key : policy::kBackstopResources) {
    std::optional<ResolvedLimit>& limit = limits.enforced[key];
    const std::optional<ResolvedLimit>& backstop = limits.backstop[key];
    if (!backstop || (limit && limit->value <= backstop->value)) continue;
    limit = backstop;
    auto origin = std::make_shared<model::LimitOrigin>(*limit->origin);
    origin->kind = model::LimitOrigin::Kind::backstop;
    limit->origin = std::move(origin);
  }
  return limits;
}

void add_may_request(model::Breach& breach, const GroupRules& rules, const Device& device, Resource resource) {
  using enum model::LimitOrigin::Kind;
  if (!breach.origin || (breach.origin->kind != rule && breach.origin->kind != request)) return;
  const ResolvedLimits limits = rules.limits_on(device);
  const std::optional<Count> most =
      limits.may_request_any[resource] ? kMaxCount : value_of(limits.may_request[resource]);
  if (most > breach.limit) breach.may_request = most;
}

EffectiveLimits limits_above(const Group& group, const GroupTree& tree, const Device& device) {
  EffectiveLimits effective;
  for (const Group* each = group.parent; each != nullptr; each = each->parent) {
    const ResolvedLimits limits = binding_limits(tree.rules_of(*each), device);
    for (const Resource resource : kResources)
      effective[resource] = tighter(effective[resource], value_of(limits.enforced[resource]));
  }
  return effective;
}

}  // namespace rdmacg::daemon
