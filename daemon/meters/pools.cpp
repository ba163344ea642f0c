#include "daemon/meters/pools.h"

#include "daemon/groups/tree_walk.h"

namespace rdmacg::daemon {

Pools::Pools(const Meter& meter, const GroupTree& tree, const Device& device) {
  if (!device.has_guarantee()) return;
  const Counts all = meter.counts(tree.root(), device).value_or(Counts());
  for (const Resource resource : kResources) {
    if (const auto split = device.split(resource))
      pools_[resource] = {split->pool, all[resource].current, split->guaranteed, 0, device.rule.observes[resource]};
  }
  for (TreeWalk walk(tree, tree.root()); const Group* group = walk.next();) {
    if (group->part_holder() != group) continue;
    walk.skip_children();
    const PerResource<Count> parts = meter.parts(*group, device);
    const Counts counts = meter.counts(*group, device).value_or(Counts());
    Stake& stake = stakes_[group->path];
    for (const Resource resource : kResources) {
      std::optional<model::Pool>& pool = pools_[resource];
      if (!pool) continue;
      stake.part[resource] += parts[resource];
      stake.held[resource] += counts[resource].current;
      pool->assigned += parts[resource];
      pool->used -= std::min({pool->used, parts[resource], counts[resource].current});
    }
  }
  // As in lib/bpf/pool.h, it makes up for parts that have outlasted a larger guarantee.
  for (std::optional<model::Pool>& pool : pools_.values) {
    if (pool) pool->size -= std::min(pool->size, pool->assigned - std::min(pool->assigned, pool->guaranteed));
  }
}

const Pools::Stake* Pools::stake_of(const Group& group) const {
  const auto found = group.part_holder() == nullptr ? stakes_.end() : stakes_.find(group.part_holder()->path);
  return found == stakes_.end() ? nullptr : &found->second;
}

Count Pools::part_of(const Group& group, Resource resource) const {
  const Stake* stake = stake_of(group);
  return stake == nullptr ? 0 : stake->part[resource];
}

std::optional<Count> Pools::room_for(const Group& group, Resource resource) const {
  const std::optional<model::Pool>& pool = pools_[resource];
  if (!pool || pool->is_observed) return std::nullopt;
  const Stake* stake = stake_of(group);
  if (stake == nullptr) return pool->room();
  const Count unassigned = group.part_holder()->is_rescued() ? pool->unassigned() : 0;
  return pool->room() + unassigned + stake->part[resource] - std::min(stake->part[resource], stake->held[resource]);
}

std::vector<Holding> Pools::in_pool(std::vector<Holding> holdings, Resource resource) const {
  std::map<std::string_view, Count> left;
  for (const auto& [path, stake] : stakes_) left[path] = stake.part[resource];
  for (Holding& holding : holdings) {
    std::string_view path = holding.holder.cgroup;
    while (path.size() > 1 && !left.contains(path)) path = host::parent_path(path);
    if (!left.contains(path)) continue;
    const Count covered = std::min(holding.count, left.at(path));
    holding.count -= covered;
    left.at(path) -= covered;
  }
  return holdings;
}

PerResource<std::optional<Count>> rooms_of(const Group& group, const Device& device, const Meter& meter,
                                           const GroupTree& tree, const Pools& pools) {
  PerResource<std::optional<Count>> rooms;
  bool may_use_reserve = false;
  for (const Group* each = &group; each != nullptr && !tree.is_disabled(); each = each->parent) {
    const ResolvedLimits limits = binding_limits(tree.rules_of(*each), device);
    const Counts counts = meter.counts(*each, device).value_or(Counts());
    may_use_reserve |= limits.may_use_reserve != nullptr;
    for (const Resource resource : kResources) {
      const auto limit = tighter(value_of(limits.enforced[resource]),
                                 may_use_reserve ? std::nullopt : value_of(limits.unreserved[resource]));
      if (limit && !each->is_run())
        rooms[resource] = tighter(rooms[resource], *limit - std::min(*limit, counts[resource].current));
      if (each->parent == nullptr && !may_use_reserve)
        rooms[resource] = tighter(rooms[resource], pools.room_for(group, resource));
    }
  }
  return rooms;
}

}  // namespace rdmacg::daemon
