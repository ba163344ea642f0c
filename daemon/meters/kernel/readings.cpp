#include "daemon/meters/kernel/readings.h"

#include <algorithm>

#include "daemon/meters/kernel/units.h"

namespace rdmacg::daemon {

using loader::atomically;

Readings::Totals Readings::add_up(std::uint32_t slot) {
  bpf::Counter& counter = loaded_.counter(slot);
  Totals totals;
  for (const Resource resource : kResources) {
    const std::size_t key = index_of(resource);
    totals.created[resource] = atomically(counter.created[key]);
    totals.held_at_end[resource] = resource == Resource::hca_handle ? 0 : atomically(counter.held_at_end[key]).load();
    totals.held_ticks[resource] = atomically(counter.held_ticks[key]);
  }
  if (counter.first_opened != 0) totals.first_opened = counter.first_opened;
  for (const std::uint32_t child : counters_.children_of(slot)) {
    const Totals below = add_up(child);
    for (const Resource resource : kResources) {
      totals.created[resource] += below.created[resource];
      totals.held_at_end[resource] += below.held_at_end[resource];
      totals.held_ticks[resource] += below.held_ticks[resource];
    }
    totals.first_opened = std::min(totals.first_opened, below.first_opened);
  }
  if (counters_.at(slot) != nullptr) totals_[slot] = totals;
  return totals;
}

void Readings::sample(const Group& top) {
  if (top.parent == nullptr) totals_.clear();
  for (const CounterMap::Binding* binding : counters_.of(top)) add_up(binding->slot);
  note_ending(top);
}

void Readings::note_ending(const Group& group) const {
  timespec jiffy{};
  clock_getres(CLOCK_MONOTONIC_COARSE, &jiffy);
  const double seconds_in_tick = static_cast<double>(jiffy.tv_nsec) / 1e9;
  __u64 since = ~__u64{0};
  __u64 ended = 0;
  Ending ending;
  for (const CounterMap::Binding* binding : counters_.of(group)) {
    const bpf::Counter& counter = loaded_.counter(binding->slot);
    if (counter.is_used == 0 || counter.device == bpf::kNoDevice) continue;
    if (counter.ended == 0 || counter.of[bpf::kContexts].held > 0) return;
    const Totals& totals = totals_.at(binding->slot);
    since = std::min(since, totals.first_opened);
    ended = std::max(ended, counter.ended);
    const PerResource<Count> ticks = with_sums(totals.held_ticks);
    for (const Resource resource : kResources) {
      const bpf::Gauge& gauge = counter.of[index_of(resource)];
      const double unit = resource == Resource::mr_mem ? 1 << bpf::kPageShift : 1;
      Ending::Figures& figures = ending.devices[binding->device->id][resource];
      figures = {limit_from(gauge.limits[1]), limit_from(gauge.limits[0]), limit_from(gauge.observed_limit),
                 figures.held_seconds +
                     static_cast<double>(count_of(static_cast<__s64>(ticks[resource]))) * unit * seconds_in_tick,
                 loaded_.wall_time_of(__u64{gauge.peak_time} << bpf::kCoarseShift)};
    }
  }
  if (ended == 0) return;
  ending.since = loaded_.wall_time_of(std::min(since, ended));
  ending.time = loaded_.wall_time_of(ended);
  GroupTree::note_ending(group, std::move(ending));
}

Counts Readings::counts_at(std::uint32_t slot) const {
  const auto sampled = totals_.find(slot);
  const Totals totals = sampled == totals_.end() ? Totals() : sampled->second;
  const PerResource<Count> created = with_sums(totals.created);
  const PerResource<Count> held_at_end = with_sums(totals.held_at_end);
  Counts counts;
  for (const Resource resource : kResources) {
    bpf::Gauge& gauge = loaded_.counter(slot).of[index_of(resource)];
    const Count held = count_of(atomically(gauge.held));
    counts[resource] = {.current = held,
                        .peak = std::max(held, count_of(atomically(gauge.peak))),
                        .refused = atomically(gauge.refused),
                        .would_refuse = atomically(gauge.would_refuse),
                        .created = std::min(created[resource], kMaxCount),
                        .held_at_end = std::min(held_at_end[resource], kMaxCount)};
  }
  return counts;
}

std::optional<Counts> Readings::counts(const Group& group, const Device& device) const {
  std::optional<Counts> counts;
  for (const CounterMap::Binding* binding : counters_.of(group)) {
    if (binding->device != &device || loaded_.counter(binding->slot).is_used == 0) continue;
    counts = counts ? joined(*counts, counts_at(binding->slot)) : counts_at(binding->slot);
  }
  return counts;
}

std::vector<LeftCounts> Readings::take(const Group& root, const IsMeant& is_meant) {
  std::vector<LeftCounts> left = read(root, is_meant);
  clear(is_meant);
  return left;
}

std::vector<LeftCounts> Readings::read(const Group& root, const IsMeant& is_meant) {
  sample(root);
  std::vector<LeftCounts> left;
  for (const auto& [slot, binding] : counters_.all()) {
    const bpf::Counter& counter = loaded_.counter(slot);
    if (!is_meant(counter.device) || counter.is_used == 0 || counter.device == bpf::kNoDevice) continue;
    note_ending(*binding.group);
    Counts& counts = left.emplace_back(LeftCounts{binding.group, binding.device, counts_at(slot)}).counts;
    for (model::Usage& usage : counts.values) {
      usage.created = usage.created.value_or(0) - std::min(usage.created.value_or(0), usage.current);
    }
  }
  return left;
}

void Readings::clear(const IsMeant& is_meant) const {
  loader::for_each_bit(loaded_.shared().counter_slots, [&](std::uint32_t slot) {
    bpf::Counter& counter = loaded_.counter(slot);
    if (!is_meant(counter.device)) return;
    for (bpf::Gauge& gauge : counter.of) gauge.refused = gauge.would_refuse = gauge.peak = 0;
    std::ranges::fill(counter.created, 0);
    std::ranges::fill(counter.held_at_end, 0);
  });
}

Counts joined(Counts counts, const Counts& more) {
  for (const Resource resource : kResources) {
    model::Usage& usage = counts[resource];
    const model::Usage& other = more[resource];
    usage = {.current = usage.current + other.current,
             .peak = std::max(usage.peak, other.peak),
             .refused = usage.refused + other.refused,
             .would_refuse = usage.would_refuse + other.would_refuse,
             .created = usage.created.value_or(0) + other.created.value_or(0),
             .held_at_end = usage.held_at_end.value_or(0) + other.held_at_end.value_or(0)};
  }
  return counts;
}

}  // namespace rdmacg::daemon
