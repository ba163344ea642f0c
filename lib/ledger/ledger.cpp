#include "ledger/ledger.h"

#include <algorithm>

namespace rdmacg::ledger {
namespace {

Count saturate(Total total) { return static_cast<Count>(std::min<Total>(total, kMaxCount)); }

Count room(Count limit, Total load) { return load < limit ? static_cast<Count>(limit - load) : 0; }

std::optional<Count> least(std::optional<Count> a, std::optional<Count> b) { return a && (!b || *a < *b) ? a : b; }

Total at_most(Total total, Count most) { return most == kUnlimited ? total : std::min<Total>(total, most); }

// Whether it also counts in hca_object.
bool is_kind(Resource resource) {
  return resource != Resource::hca_object && resource != Resource::hca_handle && resource != Resource::mr_mem;
}

// A lease doubles with use, so an account that grows to N asks about log N times.
Count batch(Resource resource, Count wanted) {
  if (resource == Resource::hca_handle) return 0;
  return std::max<Count>(wanted, resource == Resource::mr_mem ? Count{64} << 20 : 64);
}

}  // namespace

struct Budget::Sample {
  PerResource<Total> held;
  PerResource<Total> high;     // no sum of what was held at one moment exceeds this
  PerResource<Count> highest;  // of one account, so it was really reached
  bool overdrawn = false;

  void add(Resource resource, Total more_held, Total more_high, Count more_highest) {
    held[resource] += more_held;
    high[resource] += more_high;
    highest[resource] = std::max(highest[resource], more_highest);
  }
};

Budget::Budget(Budget* parent) : parent_(parent) {
  if (parent_ != nullptr) parent_->children_.push_back(this);
}

Budget::~Budget() {
  if (parent_ != nullptr) std::erase(parent_->children_, this);
}

template <typename Visit>
void Budget::for_each_account(const Visit& visit) const {
  for (Account* account : accounts_) visit(*account);
  for (const Budget* child : children_) child->for_each_account(visit);
}

Budget* Budget::outermost_over(Resource resource) {
  Budget* found = nullptr;
  for (Budget* budget = this; budget != nullptr; budget = budget->parent_) {
    const std::optional<Count> ceiling = budget->lease_ceiling(resource);
    if (ceiling && budget->meters_[resource].load > *ceiling) found = budget;
  }
  return found;
}

// Load that nobody granted can leave no room for leases that are out. Below a budget that was
// over already there are none, which spares a restart one recall for each page.
template <typename Change>
void Budget::absorb(Resource resource, const Change& change) {
  const Budget* before = outermost_over(resource);
  change();
  Budget* after = outermost_over(resource);
  if (after != nullptr && after != before) after->recall(resource);
}

// Limits cap what goes up the tree, so the ancestors' loads move with them.
template <typename Change>
void Budget::reweigh(Resource resource, const Change& change) {
  const Total granted = granted_up(resource);
  const Total load = passed_up(resource);
  change();
  if (parent_ == nullptr) return;
  parent_->absorb(resource,
                  [&] { parent_->add(resource, granted_up(resource) - granted, passed_up(resource) - load); });
}

void Budget::cap_kinds(Count cap) {
  for (const Resource resource : kResources) {
    if (is_kind(resource)) reweigh(resource, [&] { meters_[resource].cap = cap; });
  }
}

void Budget::set_limits(const Limits& limits) {
  const std::optional<Count> objects = limits.enforced[Resource::hca_object];
  const bool new_cap = objects != limits_.enforced[Resource::hca_object];
  if (new_cap) cap_kinds(kUnlimited);
  for (const Resource resource : kResources) {
    const bool same_observed = limits.observed[resource] == limits_.observed[resource];
    if (same_observed && limits.enforced[resource] == limits_.enforced[resource]) continue;
    if (!same_observed) crossed_[resource] = false;
    reweigh(resource, [&] {
      limits_.enforced[resource] = limits.enforced[resource];
      limits_.observed[resource] = limits.observed[resource];
    });
    recall(resource);
  }
  // Only the recall tells how many objects an earlier, higher limit has left here.
  if (new_cap && objects) cap_kinds(std::max(*objects, saturate(meters_[Resource::hca_object].granted)));
}

// A decrease arrives as an unsigned difference that has wrapped, and wraps back when it is added.
void Budget::add(Resource resource, Total granted, Total load) {
  for (Budget* budget = this; budget != nullptr && (granted | load) != 0; budget = budget->parent_) {
    const Total granted_before = budget->granted_up(resource);
    const Total load_before = budget->passed_up(resource);
    budget->meters_[resource].granted += granted;
    budget->meters_[resource].load += load;
    granted = budget->granted_up(resource) - granted_before;
    load = budget->passed_up(resource) - load_before;
  }
}

// Use beyond a grant counts at the limit that it broke. Ancestors see no more of it than that
// limit would have let the accounts create, so a false page takes nothing more from its neighbours.
Total Budget::passed_up(Resource resource) const {
  const Meter& meter = meters_[resource];
  const Count limit = limits_.enforced[resource].value_or(kUnlimited);
  return at_most(std::max(meter.granted, at_most(meter.load, limit)), meter.cap);
}

Total Budget::granted_up(Resource resource) const { return at_most(meters_[resource].granted, meters_[resource].cap); }

std::optional<Count> Budget::lease_ceiling(Resource resource) const {
  return least(limits_.enforced[resource], crossed_[resource] ? std::nullopt : limits_.observed[resource]);
}

std::optional<Count> Budget::effective_limit(Resource resource) const {
  return least(limits_.enforced[resource], parent_ == nullptr ? std::nullopt : parent_->effective_limit(resource));
}

std::optional<Count> Budget::entitlement(Resource resource) const {
  const std::optional<Count> limit = limits_.enforced[resource];
  return limit ? std::optional(std::max(*limit, saturate(meters_[resource].granted))) : std::nullopt;
}

void Budget::recall(Resource resource) {
  const auto trim_all = [&] { for_each_account([&](Account& account) { account.trim(resource); }); };
  if (parent_ == nullptr) {
    trim_all();
  } else {
    parent_->absorb(resource, trim_all);
  }
  for_each_account([&](Account& account) { account.publish(resource); });
}

void Budget::find_overdrafts() {
  for (const Resource resource : kResources) {
    bool found = false;
    for_each_account([&](const Account& account) { found |= account.is_overdrawn(resource); });
    if (found) recall(resource);
  }
}

Total Budget::held_below(Resource resource) const {
  Total held = 0;
  for_each_account([&](const Account& account) { held += account.counters_.of[resource].held.load(); });
  return held;
}

std::optional<Count> Budget::headroom(Resource resource) {
  Budget* outermost = nullptr;
  for (Budget* budget = this; budget != nullptr; budget = budget->parent_) {
    if (budget->limits_.enforced[resource]) outermost = budget;
  }
  if (outermost != nullptr) outermost->recall(resource);
  std::optional<Count> result;
  for (const Budget* budget = this; budget != nullptr; budget = budget->parent_) {
    if (const auto limit = budget->limits_.enforced[resource]) {
      result = least(result, room(*limit, budget->meters_[resource].load));
    }
  }
  return result;
}

void Budget::count_refusal(Resource resource) {
  for (Budget* budget = this; budget != nullptr; budget = budget->parent_) ++budget->tally(resource).refused;
}

void Budget::count_would_refuse(Resource resource) {
  for (Budget* budget = this; budget != nullptr; budget = budget->parent_) ++budget->tally(resource).would_refuse;
}

void Budget::note_excess(Resource resource) {
  for (Budget* budget = this; budget != nullptr; budget = budget->parent_) {
    Meter& meter = budget->meters_[resource];
    meter.excess = std::max(meter.excess, saturate(meter.load));
  }
}

void Budget::sample() { sample_below(); }

Budget::Sample Budget::sample_below() {
  Sample sum;
  for (const Account* account : accounts_) {
    sum.overdrawn |= account->counters_.overdrawn != 0;
    for (const Resource resource : kResources) {
      const Counter& counter = account->counters_.of[resource];
      const Count held = counter.held;
      const Count high = std::max(held, counter.high.load());
      sum.add(resource, held, high, high);
    }
  }
  for (Budget* child : children_) {
    const Sample below = child->sample_below();
    sum.overdrawn |= below.overdrawn;
    for (const Resource resource : kResources) {
      sum.add(resource, below.held[resource], below.high[resource], below.highest[resource]);
    }
  }
  for (const Resource resource : kResources) {
    Meter& meter = meters_[resource];
    Total bound = sum.high[resource];
    // Accounts peak at different times, but together they never passed a limit that was in force.
    if (bound > meter.tally.peak && !sum.overdrawn) {
      const Total limit = effective_limit(resource).value_or(kUnlimited);
      bound = std::min(bound, std::max({limit, Total{meter.excess}, sum.held[resource], Total{sum.highest[resource]}}));
    }
    meter.current = saturate(sum.held[resource]);
    meter.tally.peak = std::max(meter.tally.peak, saturate(bound));
    sum.high[resource] = std::min<Total>(sum.high[resource], meter.tally.peak);
  }
  return sum;
}

Account::Account(Budget& budget, Counters& counters) : budget_(budget), counters_(counters) {
  budget_.accounts_.push_back(this);
  // A page that holds something was found by a survey, and those after it may hold what looks free.
  const bool is_new = std::ranges::all_of(kResources, [&](Resource each) { return counters_.of[each].held == 0; });
  for (const Resource resource : kResources) {
    counters_.of[resource].allowance = 0;
    budget_.absorb(resource, [&] { book(resource, 0, counters_.of[resource].used); });
    if (is_new) extend(resource, 0);
    publish(resource);
  }
}

Account::~Account() {
  for (const Resource resource : kResources) book(resource, 0, 0);
  std::erase(budget_.accounts_, this);
}

void Account::book(Resource resource, Count granted, Count load) {
  Lease& lease = leases_[resource];
  budget_.add(resource, Total{granted} - lease.granted, Total{load} - lease.load);
  lease.granted = granted;
  lease.load = load;
}

bool Account::is_overdrawn(Resource resource) const {
  return !endless_[resource] && counters_.of[resource].held > leases_[resource].load;
}

// Partner of Counter::claim and Counter::covers: a create that this read misses sees the zero.
void Account::trim(Resource resource) {
  Counter& counter = counters_.of[resource];
  Lease& lease = leases_[resource];
  counter.allowance = 0;
  const Count used = counter.used;
  const Count granted = endless_[resource] ? used : std::min(lease.granted, used);
  const Count load = std::max({granted, std::min(lease.load, used), std::min(counter.held.load(), used)});
  endless_[resource] = false;
  book(resource, granted, load);
}

void Account::publish(Resource resource) {
  bool enforced = false;
  bool observed = false;
  bool over_limit = false;
  bool over_ceiling = false;
  for (const Budget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    const Total load = budget->meters_[resource].load;
    const std::optional<Count> limit = budget->limits_.enforced[resource];
    const std::optional<Count> ceiling = budget->lease_ceiling(resource);
    enforced |= limit.has_value();
    observed |= budget->limits_.observed[resource].has_value();
    over_limit |= limit && load > *limit;
    over_ceiling |= ceiling && load > *ceiling;
  }

  const Lease& lease = leases_[resource];
  endless_[resource] = !enforced && !observed;
  if (endless_[resource]) {
    book(resource, 0, 0);
  } else if (!over_limit) {
    book(resource, lease.load, lease.load);  // it breaks no limit, so it could have been granted
  } else {
    budget_.note_excess(resource);
  }
  if (enforced) {
    counters_.observed_only &= ~bit_of(resource);
  } else {
    counters_.observed_only |= bit_of(resource);
  }
  // Over a limit even a grant is no use, or destroying and creating would keep the group there.
  counters_.of[resource].allowance = endless_[resource] ? kUnlimited : over_ceiling ? 0 : lease.granted;
}

// Grants the ticket and some to spare, leaving half of what is free for others.
void Account::extend(Resource resource, Count ticket) {
  const Lease& lease = leases_[resource];
  const Count wanted = std::max(lease.granted, ticket);
  book(resource, wanted, std::max(wanted, lease.load));
  // An ask names every key of its create, also those that have credit enough.
  Count spare = std::min(room(batch(resource, ticket), wanted - ticket), kUnlimited - lease.load);
  for (const Budget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    if (const auto ceiling = budget->lease_ceiling(resource)) {
      spare = std::min(spare, room(*ceiling, budget->meters_[resource].load) / 2);
    }
  }
  book(resource, wanted + spare, std::max(wanted + spare, lease.load));
}

bool Account::breaks(Budget& budget, Resource resource, Count ticket, Count limit) {
  const auto too_much = [&] {
    const Count load = leases_[resource].load;
    return budget.meters_[resource].load + (std::max(ticket, load) - load) > limit;
  };
  if (!too_much()) return false;
  budget.recall(resource);
  return too_much();
}

std::optional<Breach> Account::find_refusal(const Amounts& tickets) {
  for (Budget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    for (const Resource resource : kResources) {
      const std::optional<Count> limit = budget->limits_.enforced[resource];
      if (tickets[resource] != 0 && limit && breaks(*budget, resource, tickets[resource], *limit)) {
        return Breach{budget, resource, saturate(budget->held_below(resource)), *limit};
      }
    }
  }
  return std::nullopt;
}

// After the first crossing nothing is recalled, so only an account that is over by itself counts.
void Account::observe(Resource resource, Count ticket, std::vector<Breach>& breaches) {
  bool reported = false;
  for (Budget* budget = &budget_; budget != nullptr; budget = budget->parent_) {
    const std::optional<Count> limit = budget->limits_.observed[resource];
    bool& crossed = budget->crossed_[resource];
    if (!limit || !(crossed ? ticket > *limit : breaks(*budget, resource, ticket, *limit))) continue;
    crossed = true;
    if (!reported) breaches.push_back({budget, resource, saturate(budget->held_below(resource)), *limit});
    reported = true;
  }
}

Decision Account::ask(const Amounts& asked) {
  // Covering `used` instead of the ticket would refuse one thread for the claims of later ones.
  // It is read once, so that a page that changes meanwhile gets no more than was checked.
  Amounts tickets;
  for (const Resource resource : kResources) {
    tickets[resource] = std::min(asked[resource], counters_.of[resource].used.load());
    if (tickets[resource] != 0 && is_overdrawn(resource)) budget_.absorb(resource, [&] { trim(resource); });
  }

  Decision decision{find_refusal(tickets), {}};
  if (decision.refusal) return decision;
  for (const Resource resource : kResources) {
    if (tickets[resource] == 0) continue;
    observe(resource, tickets[resource], decision.observed);
    extend(resource, tickets[resource]);
    publish(resource);
  }
  return decision;
}

}  // namespace rdmacg::ledger
