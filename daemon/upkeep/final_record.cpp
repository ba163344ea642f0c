#include "daemon/upkeep/final_record.h"

#include <sys/utsname.h>

#include "base/text.h"

namespace rdmacg::daemon {

std::optional<model::Finished> final_record(const Group& group, const GroupTree& tree, const DeviceList& devices,
                                            Meters meters, const Timelines& timelines) {
  if (!group.started) return std::nullopt;
  const GroupRules rules = tree.rules_of(group);
  if (!is_recorded(group, rules)) return std::nullopt;

  utsname host{};
  uname(&host);
  model::Finished record{
      .host = from_bytes(host.nodename), .ended = wall_time(), .group = describe_group(group, rules)};
  record.group.timeline = timelines.of(group).value_or(model::Timeline());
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
      record.group.devices[device.name][resource] = usage[resource];
    }
  }
  return record;
}

}  // namespace rdmacg::daemon
