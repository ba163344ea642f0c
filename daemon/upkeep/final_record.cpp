#include "daemon/upkeep/final_record.h"

#include <algorithm>
#include <cmath>

#include "base/files.h"

namespace rdmacg::daemon {
namespace {

std::uint32_t seconds_between(WallTime from, WallTime to) {
  return static_cast<std::uint32_t>(std::chrono::ceil<std::chrono::seconds>(std::max(from, to) - from).count());
}

// No sample may have fallen on the peak, as in a short job or with the daemon away. It is then drawn for a second, or
// in a series with no other use for as long as makes up the use that the meter summed.
void add_peak(model::Series& series, const model::Usage& usage, std::uint32_t second) {
  if (usage.peak == 0 || std::ranges::any_of(series, [&](model::Point each) { return each.use >= usage.peak; })) return;
  const bool is_blank = std::ranges::all_of(series, [](model::Point each) { return each.use == 0; });
  const Count length = is_blank ? std::max<Count>(usage.held_seconds.value_or(0) / usage.peak, 1) : 1;
  const auto end = static_cast<std::uint32_t>(second + length);
  model::Series drawn;
  for (const model::Point& each : series) {
    if (each.second < second) model::add_sample(drawn, each);
  }
  model::add_sample(drawn, {second, usage.peak});
  model::add_sample(drawn, {end, model::use_at(series, end)});
  for (const model::Point& each : series) {
    if (each.second > end) model::add_sample(drawn, each);
  }
  series = std::move(drawn);
}

// What the meter saw outranks samples, and the rules of today.
void take_ending(const Ending& ending, const Ending::Figures& figures, WallTime started, model::Usage& usage,
                 model::Series& series) {
  usage.limit = figures.limit;
  usage.effective_limit = figures.effective_limit;
  usage.observed_limit = figures.observed_limit;
  const auto unseen = std::chrono::floor<std::chrono::seconds>(std::max(started, ending.since) - started);
  usage.held_seconds = model::held_seconds(series, static_cast<std::uint32_t>(unseen.count())) +
                       static_cast<Count>(std::llround(std::min(figures.held_seconds, 1e18)));
  const std::uint32_t life = seconds_between(started, ending.time);
  std::erase_if(series, [&](model::Point each) { return each.second > life; });
  add_peak(series, usage, std::max(seconds_between(started, figures.peak_time), 1U) - 1);
  if (!series.empty() && series.back().use != 0)
    model::add_sample(series, {std::max(life, series.back().second + 1), 0});
}

}  // namespace

std::optional<model::Finished> final_record(const Group& group, GroupTree& tree, const DeviceList& devices,
                                            Meter& meter, const Timelines& timelines) {
  if (!group.started) return std::nullopt;
  const GroupRules rules = tree.rules_of(group);
  if (!is_recorded(group, rules)) return std::nullopt;

  meter.sample(group);
  model::Finished record{.host = host_name(), .ended = tree.fix_end(group), .group = describe_group(group, rules)};
  model::Timeline timeline = timelines.of(group).value_or(model::Timeline());
  const std::uint32_t life = seconds_between(*group.started, record.ended);
  for (const Device& device : devices.all()) {
    const std::optional<Counts> counts = meter.counts(group, device);
    if (!counts) continue;
    const EffectiveLimits above = limits_above(group, tree, device);
    const ResolvedLimits limits = binding_limits(rules, device);
    const Ending* ending = group.ending && group.ending->devices.contains(device.id) ? group.ending.get() : nullptr;
    for (const Resource resource : kResources) {
      model::Usage usage = (*counts)[resource];
      usage.limit = value_of(limits.enforced[resource]);
      usage.observed_limit = value_of(limits.observed[resource]);
      usage.effective_limit = tighter(above[resource], usage.limit);
      model::Series& series = timeline.devices[device.name][resource];
      usage.held_seconds = model::held_seconds(series, life);
      if (ending != nullptr)
        take_ending(*ending, ending->devices.at(device.id)[resource], *group.started, usage, series);
      record.group.devices[device.name][resource] = usage;
    }
  }
  record.group.connections = meter.connections(group);
  record.group.timeline = std::move(timeline);
  return record;
}

}  // namespace rdmacg::daemon
