#include "daemon/groups/timelines.h"

namespace rdmacg::daemon {

bool add_samples(model::Timeline& timeline, const Group& group, const Device& device, const Counts& counts,
                 WallTime now) {
  const auto age = std::chrono::duration_cast<std::chrono::seconds>(now - group.started.value_or(now));
  const auto second = static_cast<std::uint32_t>(std::max<std::int64_t>(age.count(), 0));
  PerResource<model::Series>& series = timeline.devices[device.name];
  bool changed = false;
  for (const Resource resource : kResources)
    changed |= model::add_sample(series[resource], {second, counts[resource].current});
  return changed;
}

Timelines::Timelines(const GroupTree& tree, store::StateLog& state, const store::SavedState& saved) : state_(state) {
  for (const auto& [id, timeline] : saved.timelines) {
    if (tree.by_id(id) == nullptr) continue;
    by_group_[id] = timeline;
    unsaved_.insert(id);
  }
  save();
}

bool Timelines::add(const Group& group, const Device& device, const Counts& counts, WallTime now) {
  const bool changed = add_samples(by_group_[group.id], group, device, counts, now);
  if (changed) unsaved_.insert(group.id);
  return changed;
}

std::optional<model::Timeline> Timelines::of(const Group& group) const {
  const auto found = by_group_.find(group.id);
  return found == by_group_.end() ? std::nullopt : std::optional(found->second);
}

void Timelines::forget(const Group& group) {
  by_group_.erase(group.id);
  unsaved_.erase(group.id);
}

void Timelines::save() {
  for (const std::uint64_t id : std::exchange(unsaved_, {})) state_.put(store::SavedTimeline{id, by_group_.at(id)});
}

}  // namespace rdmacg::daemon
