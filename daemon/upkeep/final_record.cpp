#include "daemon/upkeep/final_record.h"

#include <sys/utsname.h>

#include "base/text.h"

namespace rdmacg::daemon {

std::optional<model::Finished> final_record(const Group& group, const GroupTree& tree, const DeviceList& devices,
                                            Meter& meter) {
  if (!group.started || group.is_run()) return std::nullopt;
  const GroupRules rules = tree.rules_of(group);
  const bool stands_alone = group.used_directly && group.job_group() == nullptr;
  if (group.preset.empty() && rules.all().empty() && !stands_alone) return std::nullopt;

  utsname host{};
  uname(&host);
  model::Finished record{
      .host = from_bytes(host.nodename), .ended = wall_time(), .group = describe_group(group, rules)};
  meter.sample(group);
  for (const Device& device : devices.all()) {
    const std::optional<Counts> counts = meter.counts(group, device);
    if (!counts) continue;
    EffectiveLimits effective = limits_above(group, tree, device, meter.kind());
    const Counts usage = with_limits(*counts, limits_under(meter.kind(), rules, device), effective);
    for (const Resource resource : kResources) record.group.devices[device.name][resource] = usage[resource];
  }
  return record;
}

}  // namespace rdmacg::daemon
