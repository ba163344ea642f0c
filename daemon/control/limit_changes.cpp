#include "daemon/control/limit_changes.h"

#include "model/json_fields.h"

namespace rdmacg::daemon {

Json limit_change(const Group& group, const Device& device, Resource resource, const char* kind,
                  std::optional<Count> before, std::optional<Count> after, Count held, const std::string& source) {
  Json change{{"cgroup", group.path}, {"device", device.name},     {"resource", key_of(resource)},
              {"kind", kind},         {"before", or_null(before)}, {"after", or_null(after)},
              {"held", held},         {"source", or_null(source)}};
  model::put_job(change, group.job);
  return change;
}

std::vector<Json> limit_changes(const Group& group, const Device& device, const ResolvedLimits& before,
                                const ResolvedLimits& after, const Counts& counts) {
  using Kind = std::pair<const char*, ResolvedLimits::Set ResolvedLimits::*>;
  constexpr std::array kKinds{Kind{"limit", &ResolvedLimits::enforced}, Kind{"observed", &ResolvedLimits::observed},
                              Kind{"backstop", &ResolvedLimits::backstop},
                              Kind{"reserve", &ResolvedLimits::unreserved}};
  std::vector<Json> changes;
  for (const auto& [kind, set] : kKinds) {
    for (const Resource resource : kResources) {
      const std::optional<ResolvedLimit>& limit = (after.*set)[resource];
      if (value_of((before.*set)[resource]) == value_of(limit)) continue;
      changes.push_back(limit_change(group, device, resource, kind, value_of((before.*set)[resource]), value_of(limit),
                                     counts[resource].current, limit ? limit->origin->source : ""));
    }
  }
  return changes;
}

void EarlierLimits::note(const Group& group) {
  const GroupRules rules = tree_->rules_of(group);
  for (const Device* device : devices_->listed()) by_group_and_device_[group.id][device->id] = rules.limits_on(*device);
}

Json EarlierLimits::changes(Meter& meter) const {
  Json list = Json::array();
  for (const auto& [id, before] : by_group_and_device_) {
    const Group* group = tree_->by_id(id);
    if (group == nullptr) continue;
    meter.sample(*group);
    const GroupRules rules = tree_->rules_of(*group);
    for (const Device* device : devices_->listed()) {
      if (!before.contains(device->id)) continue;
      std::ranges::move(limit_changes(*group, *device, before.at(device->id), rules.limits_on(*device),
                                      meter.counts(*group, *device).value_or(Counts())),
                        std::back_inserter(list));
    }
  }
  return list;
}

}  // namespace rdmacg::daemon
