#include "daemon/ledger/budget.h"

#include <algorithm>
#include <utility>

#include "daemon/ledger/lease.h"

namespace rdmacg::ledger {
namespace {

Total at_most(Total total, Count most) { return most == kUnlimited ? total : std::min<Total>(total, most); }

}  // namespace

Budget::Budget(Budget* parent, std::uint64_t group) : parent_(parent), group_(group) {
  if (parent_ == nullptr) return;
  index_ = parent_->children_.size();
  parent_->children_.push_back(this);
}

Budget::~Budget() {
  if (parent_ == nullptr) return;
  if (stake_) {
    std::erase(root().pools_->holders, this);
    for (const Resource resource : kResources) root().settle_parts(resource);
  }
  sample();
  (parent_->children_[index_] = parent_->children_.back())->index_ = index_;
  parent_->children_.pop_back();
}

// A decrease arrives as an unsigned difference that has wrapped, and wraps back when it is added.
void Budget::add(Resource resource, Total granted, Total load) {
  for (Budget* budget = this; budget != nullptr && (granted | load) != 0; budget = budget->parent_) {
    const Total granted_before = budget->granted_for_parent(resource);
    const Total load_before = budget->load_for_parent(resource);
    budget->charges_[resource].granted += granted;
    budget->charges_[resource].load += load;
    granted = budget->granted_for_parent(resource) - granted_before;
    load = budget->load_for_parent(resource) - load_before;
  }
}

Total Budget::granted_for_parent(Resource resource) const { return at_most(charges_[resource].granted, cap(resource)); }

// Invariant 3.
Total Budget::load_for_parent(Resource resource) const {
  const Charge& charge = charges_[resource];
  const Count limit = enforced_[resource].value_or(kUnlimited);
  return at_most(std::max(charge.granted, at_most(charge.load, limit)), cap(resource));
}

std::optional<Count> Budget::limit_for(Resource resource, bool may_use_reserve) const {
  return tighter(enforced_[resource], may_use_reserve ? std::nullopt : unreserved_[resource]);
}

std::optional<Count> Budget::lease_ceiling(Resource resource, bool may_use_reserve) const {
  return tighter(limit_for(resource, may_use_reserve), crossed_[resource] ? std::nullopt : observed_[resource]);
}

std::optional<Count> Budget::effective_limit(Resource resource) const {
  return tighter(enforced_[resource], parent_ == nullptr ? std::nullopt : parent_->effective_limit(resource));
}

std::optional<Count> Budget::entitlement(Resource resource) const {
  const std::optional<Count> limit = enforced_[resource];
  return limit ? std::optional(std::max(*limit, saturate(charges_[resource].granted))) : std::nullopt;
}

Budget* Budget::outermost_over_ceiling(Resource resource) {
  Budget* found = nullptr;
  for (Budget* budget = this; budget != nullptr; budget = budget->parent_) {
    const std::optional<Count> ceiling = budget->lease_ceiling(resource);
    if (ceiling && budget->charges_[resource].load > *ceiling) found = budget;
  }
  return found;
}

void Budget::recall(Resource resource, Reach reach) {
  const auto trim_all = [&] { for_each_lease(resource, reach, [&](Lease& lease) { lease.trim(resource); }); };
  if (parent_ == nullptr) {
    trim_all();
  } else {
    parent_->add_ungranted(resource, trim_all);
  }
  for_each_lease(resource, reach, [&](Lease& lease) { lease.publish(resource); });
}

// `change` alters a limit or a cap, and with it how much of this budget its parent counts.
template <typename Change>
void Budget::change_weight(Resource resource, const Change& change) {
  const Total granted = granted_for_parent(resource);
  const Total load = load_for_parent(resource);
  change();
  if (parent_ == nullptr) return;
  parent_->add_ungranted(resource, [&] {
    parent_->add(resource, granted_for_parent(resource) - granted, load_for_parent(resource) - load);
  });
}

void Budget::set_kinds_capped(bool capped) {
  for (const Resource resource : kResources) {
    if (!is_kind(resource)) continue;
    change_weight(resource, [&] { capped ? capped_ |= bit_of(resource) : capped_ &= ~bit_of(resource); });
  }
}

Limits Budget::limits() const {
  Limits limits{.enforced = enforced_, .may_use_reserve = may_use_reserve_};
  for (const Resource resource : kResources) {
    limits.observed[resource] = observed_[resource];
    limits.unreserved[resource] = unreserved_[resource];
  }
  return limits;
}

void Budget::set_limits(const Limits& limits) {
  if (limits == this->limits()) return;
  sample();  // or peaks that only the old limits allowed would be cut down to the new ones
  const std::optional<Count> objects = limits.enforced[Resource::hca_object];
  const bool new_cap = objects != enforced_[Resource::hca_object];
  if (new_cap) set_kinds_capped(false);
  const bool same_right = std::exchange(may_use_reserve_, limits.may_use_reserve) == limits.may_use_reserve;
  for (const Resource resource : kResources) {
    const bool same_observed = limits.observed[resource] == observed_[resource];
    const bool same_reserve = same_right && limits.unreserved[resource] == unreserved_[resource];
    if (same_observed && same_reserve && limits.enforced[resource] == enforced_[resource]) continue;
    unreserved_.set(resource, limits.unreserved[resource]);
    if (!same_observed) crossed_[resource] = false;
    change_weight(resource, [&] {
      enforced_[resource] = limits.enforced[resource];
      observed_.set(resource, limits.observed[resource]);
    });
    recall(resource, Reach::all);
  }
  if (!new_cap || !objects) return;
  // Only the recall tells how many objects an earlier, higher limit has left here.
  cap_ = std::max(*objects, saturate(charges_[Resource::hca_object].granted));
  set_kinds_capped(true);
}

void Budget::find_overdrafts() {
  PerResource<bool> found;
  for_each_lease({}, Reach::all, [&](const Lease& lease) {
    for (const Resource resource : kResources) found[resource] |= lease.is_overdrawn(resource);
  });
  for (const Resource resource : kResources) {
    if (found[resource]) recall(resource, Reach::all);
  }
}

std::optional<Count> Budget::headroom(Resource resource) {
  const bool is_exempt = may_use_reserve();
  Budget* outermost = nullptr;
  for (Budget* budget = this; budget != nullptr; budget = budget->parent_) {
    if (budget->limit_for(resource, is_exempt)) outermost = budget;
  }
  const bool has_pool = split(resource) != nullptr && !split(resource)->is_observed;
  if (has_pool) {
    settle_parts(resource);
    outermost = &root();
  }
  if (outermost != nullptr) outermost->recall(resource, Reach::loaded);
  std::optional<Count> result = has_pool ? std::optional(pool_room(resource)) : std::nullopt;
  for (const Budget* budget = this; budget != nullptr; budget = budget->parent_) {
    if (const auto limit = budget->limit_for(resource, is_exempt)) {
      result = tighter(result, room(*limit, budget->charges_[resource].load));
    }
  }
  return result;
}

std::vector<const Lease*> Budget::loaded_leases(Resource resource) const {
  std::vector<const Lease*> leases;
  for_each_lease(resource, Reach::loaded, [&](const Lease& lease) { leases.push_back(&lease); });
  return leases;
}

void Budget::count_refusal(Resource resource) {
  for (Budget* budget = this; budget != nullptr; budget = budget->parent_) ++budget->tally(resource).refused;
}

void Budget::count_would_refuse(Resource resource) {
  for (Budget* budget = this; budget != nullptr; budget = budget->parent_) ++budget->tally(resource).would_refuse;
}

Sample Budget::sample_below(PerResource<Total>& created) {
  Sample sample;
  PerResource<Total> created_here;
  for (const Lease* lease : leases_) {
    sample += Sample(lease->counters());
    lease->add_created(created_here);
  }
  for (Budget* child : children_) {
    if (child->leases_below_ != 0 || child->is_sample_due()) sample += child->sample_below(created_here);
  }
  peaks_.set_created_by_open(created_here);
  for (const Resource resource : kResources) created[resource] += created_here[resource];
  ended_below_ = 0;
  return peaks_.update(
      sample, [&](Resource resource) { return effective_limit(resource); },
      parent_ == nullptr ? nullptr : &parent_->peaks_);
}

// A sample reads every page below, so a budget takes one only when an eighth of its leases have ended.
// The end of many contexts then costs the same for each, however many there are.
void Budget::on_lease_ended(const EndedLease& ended, const PerResource<Total>& created) {
  peaks_.add(ended);
  Budget* outermost_due = nullptr;
  for (Budget* budget = this; budget != nullptr; budget = budget->parent_) {
    budget->peaks_.tally_end(created, ended.last);
    if (8 * ++budget->ended_below_ >= --budget->leases_below_) outermost_due = budget;
  }
  if (outermost_due != nullptr) outermost_due->sample();
}

}  // namespace rdmacg::ledger
