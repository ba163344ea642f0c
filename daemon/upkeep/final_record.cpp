#include "daemon/upkeep/final_record.h"

#include "base/files.h"

namespace rdmacg::daemon {

std::optional<model::Finished> final_record(const Group& group, const GroupTree& tree, const DeviceList& devices,
                                            Meters meters, const Timelines& timelines) {
  if (!group.started) return std::nullopt;
  const GroupRules rules = tree.rules_of(group);
  if (!is_recorded(group, rules)) return std::nullopt;

  model::Finished record{.host = host_name(), .ended = wall_time(), .group = describe_group(group, rules)};
  model::Timeline timeline = timelines.of(group).value_or(model::Timeline());
  record.group.timeline = timeline;
  const auto life = std::chrono::ceil<std::chrono::seconds>(std::max(record.ended, *group.started) - *group.started);
  Meter& meter = meters.main;
  meter.sample(group);
  host::RdmaLimits rdma_max = meters.backstop.rdma_max(group);
  for (const Device& device : devices.all()) {
    const std::optional<Counts> counts = meter.counts(group, device);
    if (!counts) continue;
    EffectiveLimits effective = limits_above(group, tree, device, meter.kind());
    Counts usage = with_limits(*counts, limits_under(meter.kind(), rules, device), effective);
    for (const Resource resource : kResources) {
      usage[resource].kernel_limit = rdma_max[device.name][resource];
      usage[resource].effective_limit = tighter(effective[resource], usage[resource].kernel_limit);
      usage[resource].held_seconds =
          model::held_seconds(timeline.devices[device.name][resource], static_cast<std::uint32_t>(life.count()));
      record.group.devices[device.name][resource] = usage[resource];
    }
  }
  return record;
}

}  // namespace rdmacg::daemon
