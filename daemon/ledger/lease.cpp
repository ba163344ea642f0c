#include "daemon/ledger/lease.h"

#include <algorithm>

namespace rdmacg::ledger {
namespace {

// Credit doubles with use, so a context that grows to N objects asks about log N times.
Count spare_credit(Resource resource, Count ticket) {
  if (resource == Resource::hca_handle) return 0;
  return std::max<Count>(ticket, resource == Resource::mr_mem ? Count{64} << 20 : 64);
}

Overrun overrun_of(Budget& budget, Resource resource, Count limit) {
  Total held = 0;
  for (const Lease* lease : budget.loaded_leases(resource)) held += lease->counters().of[resource].held.load();
  return {&budget, resource, saturate(held), limit};
}

}  // namespace

Lease::Lease(Budget& budget, Counters& counters, std::uint64_t account, const Creations* created)
    : budget_(budget),
      counters_(counters),
      created_(created),
      account_(account),
      index_(static_cast<std::uint32_t>(budget.leases_.size())) {
  budget_.leases_.push_back(this);
  budget_.loaded_.push_back(0);
  for (Budget* each = &budget_; each != nullptr; each = each->parent_) ++each->leases_below_;
  // A page that holds something was found by a scan. It gets no spare credit, because the room
  // that looks free may belong to pages that the scan has yet to reach.
  const bool is_new = std::ranges::all_of(kResources, [&](Resource each) { return counters_.of[each].held == 0; });
  for (const Resource resource : kResources) {
    counters_.of[resource].allowance = 0;
    budget_.add_ungranted(resource, [&] { book(resource, 0, counters_.of[resource].used); });
    if (is_new) extend(resource, 0);
    publish(resource);
  }
}

Lease::~Lease() {
  for (const Resource resource : kResources) book(resource, 0, 0);
  (budget_.leases_[index_] = budget_.leases_.back())->index_ = index_;
  budget_.leases_.pop_back();
  budget_.loaded_[index_] = budget_.loaded_.back();
  budget_.loaded_.pop_back();
  PerResource<Total> created;
  add_created(created);
  budget_.on_lease_ended({began_, next_moment(), Sample(counters_)}, created);
}

// A page does not count its own context, and one that the daemon made up has no creates. So the most that it held
// is the least that it has made.
void Lease::add_created(PerResource<Total>& sum) const {
  PerResource<Total> by_kind;
  for (const Resource resource : kResources) by_kind[resource] = created_ == nullptr ? 0 : (*created_)[resource].load();
  const PerResource<Total> made = with_sums(by_kind);
  for (const Resource resource : kResources) {
    sum[resource] += std::max<Total>(made[resource], counters_.of[resource].high.load());
  }
}

void Lease::book(Resource resource, Count granted, Count new_load) {
  if ((load(resource) == 0) != (new_load == 0)) list_as_loaded(resource, new_load != 0);
  budget_.add(resource, Total{granted} - granted_[resource], Total{new_load} - load(resource));
  granted_[resource] = granted;
  ungranted_.set(resource, new_load - granted);
}

void Lease::list_as_loaded(Resource resource, bool loaded) {
  static_assert(kResourceCount <= 16);
  budget_.loaded_[index_] ^= static_cast<std::uint16_t>(bit_of(resource));
  for (Budget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    loaded ? ++budget->loaded_below_[resource] : --budget->loaded_below_[resource];
  }
}

bool Lease::is_overdrawn(Resource resource) const {
  return !unlimited_[resource] && counters_.of[resource].held > load(resource);
}

// Cuts the credit down to what is in use, and leaves the allowance at zero until publish().
// Partner of Counter::claim and Counter::covers: a create that this read of `used` misses sees the zero.
void Lease::trim(Resource resource) {
  Counter& counter = counters_.of[resource];
  counter.allowance = 0;
  const Count used = counter.used;
  const Count granted = unlimited_[resource] ? used : std::min(granted_[resource], used);
  unlimited_[resource] = false;
  book(resource, granted, std::max({granted, std::min(load(resource), used), std::min(counter.held.load(), used)}));
}

// Writes the allowance that follows from the credit and the budgets above.
void Lease::publish(Resource resource) {
  bool enforced = false;
  bool observed = false;
  bool over_limit = false;
  bool over_ceiling = false;
  const bool is_exempt = budget_.may_use_reserve();
  for (const Budget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    const Total total = budget->charges_[resource].load;
    const std::optional<Count> limit = budget->limit_for(resource, is_exempt);
    const std::optional<Count> ceiling = budget->lease_ceiling(resource, is_exempt);
    enforced |= limit.has_value();
    // A lease that may use the reserve must still be booked, since its load counts for the others.
    observed |= budget->observed_[resource] || budget->unreserved_[resource];
    over_limit |= limit && total > *limit;
    over_ceiling |= ceiling && total > *ceiling;
  }

  if (const auto& pools = budget_.root().pools_; pools && pools->splits[resource]) observed = true;
  if (const Split* split = budget_.split(resource)) {
    const bool is_overdrawn = !budget_.root().pools_->crossed[resource] && budget_.overdraws_pool(resource);
    enforced |= !split->is_observed;
    over_limit |= is_overdrawn && !split->is_observed;
    over_ceiling |= is_overdrawn;
  }

  unlimited_[resource] = !enforced && !observed;
  if (unlimited_[resource]) {
    book(resource, 0, 0);
  } else if (!over_limit) {
    book(resource, load(resource), load(resource));  // it breaks no limit, so it could have been granted
  } else {
    for (Budget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
      budget->peaks_.note_excess(resource, budget->charges_[resource].load);
    }
  }
  const std::uint32_t flags = counters_.observed_only.load(std::memory_order_relaxed);
  if (enforced == ((flags & bit_of(resource)) != 0)) counters_.observed_only = flags ^ bit_of(resource);
  // A group over its limit gets no allowance at all. Otherwise it could destroy and create in turn, and stay over.
  counters_.of[resource].allowance = unlimited_[resource] ? kUnlimited : over_ceiling ? 0 : granted_[resource];
}

// Grants the ticket and some to spare, leaving half of what is free for others.
void Lease::extend(Resource resource, Count ticket) {
  const Count wanted = std::max(granted_[resource], ticket);
  book(resource, wanted, std::max(wanted, load(resource)));
  // An ask names every resource of its create, so this one may have credit to spare already.
  Count spare = std::min(room(spare_credit(resource, ticket), wanted - ticket), kUnlimited - load(resource));
  for (const Budget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    // Only a lease that may use the reserve gets into it. Until one has, spare credit stays out of it.
    const Total total = budget->charges_[resource].load;
    const std::optional<Count> unreserved = budget->unreserved_[resource];
    if (const auto ceiling =
            budget->lease_ceiling(resource, unreserved && total > *unreserved && budget_.may_use_reserve())) {
      spare = std::min(spare, room(*ceiling, total) / 2);
    }
  }
  if (budget_.split(resource) != nullptr && !budget_.root().pools_->crossed[resource])
    spare = std::min(spare, budget_.pool_room(resource) / 2);
  book(resource, wanted + spare, std::max(wanted + spare, load(resource)));
}

// Invariant 2 of a budget. Idle credit is recalled before the answer is no.
std::optional<Overrun> Lease::try_fit(Budget& budget, Resource resource, Count ticket, Count limit) {
  const auto fits = [&] {
    const Count own = load(resource);
    return budget.charges_[resource].load + (std::max(ticket, own) - own) <= limit;
  };
  if (fits()) return std::nullopt;
  budget.recall(resource, Budget::Reach::loaded);
  return fits() ? std::nullopt : std::optional(overrun_of(budget, resource, limit));
}

// Idle credit is recalled, and parts are topped up, before the answer is no.
std::optional<Overrun> Lease::try_pool(Resource resource, Count ticket) {
  const auto lacking = [&] {
    const Count more = room(ticket, load(resource));
    return budget_.overdraws_pool(resource) ? std::max<Count>(more, 1) : room(more, budget_.pool_room(resource));
  };
  if (lacking() == 0) return std::nullopt;
  Budget& root = budget_.root();
  root.recall(resource, Budget::Reach::loaded);
  if (lacking() != 0) budget_.settle_parts(resource, lacking());
  if (lacking() == 0) return std::nullopt;
  const Count pool = budget_.pool_size(resource);
  const Count part = budget_.holder() == nullptr ? 0 : budget_.holder()->part(resource);
  return Overrun{&root, resource, std::min(pool, saturate(budget_.pool_use(resource))), pool, part};
}

std::optional<Overrun> Lease::find_refusal(const Amounts& tickets) {
  const bool is_exempt = budget_.may_use_reserve();
  for (Budget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    for (const Resource resource : kResources) {
      const Split* split = budget->parent_ == nullptr && tickets[resource] != 0 ? budget_.split(resource) : nullptr;
      if (const auto overrun =
              split == nullptr || split->is_observed ? std::nullopt : try_pool(resource, tickets[resource]))
        return overrun;
      const std::optional<Count> limit = budget->limit_for(resource, is_exempt);
      if (tickets[resource] == 0 || !limit) continue;
      if (const auto overrun = try_fit(*budget, resource, tickets[resource], *limit)) return overrun;
    }
  }
  return std::nullopt;
}

// Once an observed limit has been crossed, credit is no longer recalled for it. From then on we know
// that a create passes it only if this one context does by itself.
std::optional<Overrun> Lease::observe(Resource resource, Count ticket) {
  std::optional<Overrun> innermost;
  for (Budget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    const std::optional<Count> limit = budget->observed_[resource];
    bool& crossed = budget->crossed_[resource];
    if (!limit || (crossed && ticket <= *limit)) continue;
    const auto overrun = crossed ? overrun_of(*budget, resource, *limit) : try_fit(*budget, resource, ticket, *limit);
    crossed |= overrun.has_value();
    if (!innermost) innermost = overrun;
  }
  const Split* split = budget_.split(resource);
  if (split == nullptr || !split->is_observed) return innermost;
  bool& crossed = budget_.root().pools_->crossed[resource];
  crossed = crossed && budget_.pool_use(resource) > budget_.pool_size(resource);
  const std::optional<Overrun> overrun = crossed ? std::nullopt : try_pool(resource, ticket);
  crossed |= overrun.has_value();
  return innermost ? innermost : overrun;
}

Decision Lease::ask(const Amounts& asked) {
  // Covering `used` instead of the ticket would refuse one thread for the claims of later ones.
  // It is read once, so that a page that changes meanwhile gets no more than was checked.
  Amounts tickets;
  for (const Resource resource : kResources) {
    tickets[resource] = std::min(asked[resource], counters_.of[resource].used.load());
    if (tickets[resource] != 0 && is_overdrawn(resource)) budget_.add_ungranted(resource, [&] { trim(resource); });
  }

  Decision decision{find_refusal(tickets), {}};
  if (decision.refusal) return decision;
  for (const Resource resource : kResources) {
    if (tickets[resource] == 0) continue;
    if (const auto overrun = observe(resource, tickets[resource])) decision.observed.push_back(*overrun);
    if (budget_.may_use_reserve()) {
      budget_.add_ungranted(resource, [&] { extend(resource, tickets[resource]); });  // it may take others' room
    } else {
      extend(resource, tickets[resource]);
    }
    publish(resource);
  }
  return decision;
}

}  // namespace rdmacg::ledger
