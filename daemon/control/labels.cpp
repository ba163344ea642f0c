#include "daemon/control/labels.h"

#include "daemon/store/label_spool.h"

namespace rdmacg::daemon {
namespace {

using Bounds = std::map<std::string, std::map<std::string, Count>>;

// For each resource of which the group gets less than it asked for, what it gets on each device where that is so.
Bounds bounds_met(const GroupRules& rules, const DeviceList& devices) {
  Bounds bounds;
  for (const Device* device : devices.listed()) {
    const ResolvedLimits limits = rules.limits_on(*device);
    for (const Resource resource : kResources) {
      const std::optional<ResolvedLimit>& limit = limits.enforced[resource];
      const bool is_requested = limit && limit->origin->kind == model::LimitOrigin::Kind::request;
      if (is_requested && limit->value < rules.asked_for(*device, resource).value_or(0))
        bounds[key_of(resource)][device->name] = limit->value;
    }
  }
  return bounds;
}

}  // namespace

void label(const Targets& targets, GroupTree& tree, const DeviceList& devices, Upkeep& upkeep,
           const std::string& runtime_dir, const Call& call) {
  const model::LabelChange change = valid(policy::checked(parameters<model::LabelChange>(call)));
  const Group* group = nullptr;
  bool changed = false;
  if (cgroup_parameter(call)) {
    group = targets.live_groups(call).front();
    const model::JobFacts facts = policy::applied(change, group->facts);
    if (facts.labels.size() > policy::kMaxLabels)
      throw call_error("Invalid", fmt::format("a cgroup has at most {} labels", policy::kMaxLabels));
    changed = tree.label(*group, facts);
  } else {
    if (change.job.empty()) throw invalid_parameter("job");
    if (change.needs_running_job()) group = targets.live_groups(call).front();
    // An earlier call for this job may not have got through.
    for (const model::LabelChange& earlier : store::take_spooled_labels(runtime_dir, change.job))
      std::ignore = tree.label_job(earlier);
    changed = valid(tree.label_job(change));
    const std::string& name = model::is_pod_name(change.sluid) ? change.sluid : change.job;
    for (const Group* each : group == nullptr ? tree.find_jobs(name) : std::vector<const Group*>()) group = each;
  }

  const store::SavedJob* known = tree.known_jobs().find({change.job, change.sluid});
  const model::JobFacts facts = group != nullptr   ? model::JobFacts{group->labels(), group->facts.request}
                                : known != nullptr ? known->facts
                                                   : model::JobFacts();
  const Bounds bounds = group == nullptr ? Bounds() : bounds_met(tree.rules_of(*group), devices);
  std::map<std::string, Count> least;
  for (const auto& [key, by_device] : bounds) {
    least[key] = std::ranges::min_element(by_device, {}, [](const auto& entry) { return entry.second; })->second;
  }
  const Json reply{{"cgroup", group == nullptr ? Json() : Json(group->path)},
                   {"labels", facts.labels},
                   {"request", or_null(facts.request)},
                   {"changed", changed},
                   {"bounded", least},
                   {"bounds", bounds}};
  upkeep.when_applied([call, reply = Json(reply)] { call.reply(reply); });
}

}  // namespace rdmacg::daemon
