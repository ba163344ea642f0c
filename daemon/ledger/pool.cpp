// The part of a Budget that keeps a guarantee. lib/bpf/parts.h does the same for the kernel meter.
#include <algorithm>
#include <utility>

#include "daemon/ledger/lease.h"

namespace rdmacg::ledger {

Budget& Budget::root() const { return parent_ == nullptr ? const_cast<Budget&>(*this) : parent_->root(); }

Budget* Budget::holder() const {
  return stake_ ? const_cast<Budget*>(this) : parent_ == nullptr ? nullptr : parent_->holder();
}

const Split* Budget::split(Resource resource) const {
  const std::unique_ptr<Pools>& pools = root().pools_;
  if (!pools || may_use_reserve()) return nullptr;
  const std::optional<Split>& found = pools->splits[resource];
  return found ? &*found : nullptr;
}

Count Budget::pool_size(Resource resource) const {
  Total parts = 0;
  for (const Budget* each : root().pools_->holders) parts += each->part(resource);
  return room(split(resource)->pool, room(saturate(parts), split(resource)->guaranteed));
}

Total Budget::pool_use(Resource resource) const {
  const Budget& top = root();
  Total use = top.charges_[resource].load;
  for (const Budget* each : top.pools_->holders)
    use -= std::min({use, each->load_for_parent(resource), Total{each->part(resource)}});
  return use;
}

Count Budget::pool_room(Resource resource) const {
  const Budget* workload = holder();
  return room(pool_size(resource), pool_use(resource)) +
         (workload == nullptr ? 0 : room(workload->part(resource), workload->load_for_parent(resource)));
}

bool Budget::overdraws_pool(Resource resource) const {
  const Budget* workload = holder();
  return (workload == nullptr || workload->load_for_parent(resource) > workload->part(resource)) &&
         pool_use(resource) > pool_size(resource);
}

void Budget::settle_parts(Resource resource, Count extra) {
  Pools& pools = *root().pools_;
  Count unassigned = pools.splits[resource].value_or(Split()).guaranteed;
  for (Budget* each : pools.holders) {
    Count& part = each->stake_->part[resource];
    if (const Count due = each->stake_->due[resource]; part > due) {
      each->recall(resource, Reach::loaded);
      part = std::clamp(saturate(each->load_for_parent(resource)), due, part);
    }
    unassigned -= std::min(unassigned, part);
  }
  const auto grow = [&](Budget& each, Count wanted) {
    const Count got = std::min(wanted, unassigned);
    each.stake_->part[resource] += got;
    unassigned -= got;
  };
  for (Budget* each : pools.holders) grow(*each, room(each->stake_->due[resource], each->part(resource)));
  if (Budget* workload = holder(); workload != nullptr && workload->stake_->is_rescued) grow(*workload, extra);
}

void Budget::set_splits(const PerResource<std::optional<Split>>& splits) {
  if (has_splits(splits)) return;
  if (!pools_) pools_ = std::make_unique<Pools>();
  for (const Resource resource : kResources) {
    if (std::exchange(pools_->splits[resource], splits[resource]) == splits[resource]) continue;
    pools_->crossed[resource] = false;
    settle_parts(resource);
    recall(resource, Reach::all);
  }
}

void Budget::set_dues(const PerResource<Count>& dues, bool is_rescued) {
  if (!stake_) {
    std::unique_ptr<Pools>& pools = root().pools_;
    if (!pools) pools = std::make_unique<Pools>();
    pools->holders.push_back(this);
    stake_ = std::make_unique<Stake>();
  }
  stake_->is_rescued = is_rescued;
  for (const Resource resource : kResources) {
    if (std::exchange(stake_->due[resource], dues[resource]) != dues[resource]) settle_parts(resource);
  }
}

}  // namespace rdmacg::ledger
