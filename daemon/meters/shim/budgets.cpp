#include "daemon/meters/shim/budgets.h"

#include "daemon/groups/tree_walk.h"

namespace rdmacg::daemon {
namespace {

// Those of one group.
auto entries_of(auto& entries, std::uint64_t group) {
  struct Range {
    decltype(entries.begin()) first, last;
    [[nodiscard]] auto begin() const { return first; }
    [[nodiscard]] auto end() const { return last; }
  };
  return Range{entries.lower_bound({group, 0}), entries.lower_bound({group + 1, 0})};
}

}  // namespace

Budgets::Budgets(const DeviceList& devices, GroupTree& tree, store::StateLog& state, Part part)
    : devices_(devices), tree_(tree), state_(state), part_(part), sample_timer_(Source::timer([this] {
        sample(tree_.root());
        for (const Key& key : std::exchange(unsampled_, {})) {
          if (const auto entry = entries_.find(key); entry != entries_.end()) save(key, entry->second.budget);
        }
      })) {}

Budgets::~Budgets() { destroy_below(tree_.root()); }

// A budget points at its parent's.
void Budgets::destroy_below(const Group& group) {
  if (const auto own = entries_of(entries_, group.id); own.first == own.last) return;
  for (const auto& child : group.children) destroy_below(*child);
  forget(group);
}

void Budgets::restore(const store::SavedState& saved) {
  restoring_ = true;
  for (const auto& [key, record] : saved.budgets) {
    const Group* group = tree_.by_id(record.group);
    const Device* device = devices_.by_id(record.device);
    if (group == nullptr || device == nullptr) continue;
    ledger::Budget& restored = budget(*group, *device);
    restored.set_limits({.enforced = record.entitlements});
    entries_.at(key).origins.clear();
    for (const Resource resource : kResources) restored.tally(resource) = record.tallies[resource];
  }
}

void Budgets::finish_restoring() {
  restoring_ = false;
  apply_to_all();
}

void Budgets::set_part(Part part) {
  sample(tree_.root());
  part_ = part;
  apply_to_all();
}

void Budgets::apply_to_all() {
  TreeWalk walk(tree_, tree_.root());
  while (const Group* group = walk.next()) {
    tree_.recount_cpus(*group);
    apply_limits(*group);
  }
  save_all();
}

Budgets::Entry& Budgets::entry_of(const Group& group, const Device& device) {
  const Key key{group.id, device.id};
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  ledger::Budget* parent = group.parent == nullptr ? nullptr : &entry_of(*group.parent, device).budget;
  Entry& entry = entries_.try_emplace(key, parent, group.id).first->second;
  apply(entry, group, binding_limits(tree_.rules_of(group), device));
  if (!restoring_) apply_guarantee(entry, group, device);
  return entry;
}

ledger::Budget& Budgets::budget(const Group& group, const Device& device) {
  Entry& entry = entry_of(group, device);
  if (!std::exchange(entry.is_used, true) && group.parent != nullptr) budget(*group.parent, device);
  return entry.budget;
}

void Budgets::apply_guarantee(Entry& entry, const Group& group, const Device& device) {
  const auto split_of = [&](Resource resource) { return part_ == Part::runs ? std::nullopt : device.split(resource); };
  if (group.part_holder() == &group &&
      (tree_.rulebook()->has_guarantee() || parts(group, device) != PerResource<Count>{})) {
    const Count weight = tree_.weight_of(group);
    PerResource<Count> dues;
    for (const Resource resource : kResources)
      dues[resource] = tree_.node_size().part_of(split_of(resource).value_or(policy::Split()).guaranteed, weight);
    entry.budget.set_dues(dues, group.is_rescued());
  }
  if (group.parent != nullptr) return;
  PerResource<std::optional<ledger::Split>> splits;
  for (const Resource resource : kResources) {
    const bool is_observed = device.rule.observes[resource];
    // A kernel meter that only counts still observes.
    if (const auto split = split_of(resource);
        split && (is_observed ? part_ == Part::everything : !tree_.is_disabled()))
      splits[resource] = {split->guaranteed, split->pool, is_observed};
  }
  if (entry.budget.has_splits(splits)) return;
  // Every due follows from the splits, and must be there before a new pool can refuse.
  for (TreeWalk walk(tree_, group); const Group* each = device.has_guarantee() ? walk.next() : nullptr;) {
    if (each->part_holder() != each) continue;
    walk.skip_children();
    if (const auto held = entries_.find({each->id, device.id}); held != entries_.end())
      apply_guarantee(held->second, *each, device);
  }
  entry.budget.set_splits(splits);
}

PerResource<Count> Budgets::parts(const Group& group, const Device& device) const {
  PerResource<Count> parts;
  if (const auto entry = entries_.find({group.id, device.id}); entry != entries_.end()) {
    for (const Resource resource : kResources) parts[resource] = entry->second.budget.part(resource);
  }
  return parts;
}

void Budgets::apply(Entry& entry, const Group& group, ResolvedLimits resolved) const {
  const bool is_kernels = part_ != Part::everything && !group.is_run();
  if (is_kernels) resolved.observed = {};
  if ((is_kernels && part_ == Part::runs) || tree_.is_disabled()) resolved.enforced = resolved.unreserved = {};
  if (tree_.is_disabled()) resolved.terminate_after.reset();
  entry.budget.set_peaks_frozen(is_kernels);
  ledger::Limits limits{.may_use_reserve = resolved.may_use_reserve != nullptr};
  entry.origins.clear();
  for (const Resource resource : kResources) {
    if (const auto& limit = resolved.enforced[resource]) entry.origins.push_back({resource, false, limit->origin});
    if (const auto& limit = resolved.observed[resource]) entry.origins.push_back({resource, true, limit->origin});
    limits.enforced[resource] = value_of(resolved.enforced[resource]);
    limits.observed[resource] = value_of(resolved.observed[resource]);
    limits.unreserved[resource] = value_of(resolved.unreserved[resource]);
  }
  entry.origins.shrink_to_fit();
  entry.terminate_after = resolved.terminate_after;
  entry.budget.set_limits(limits);
}

// A limit that was restored has no origin.
ResolvedLimits::Set Budgets::enforced_limits(const Entry& entry) {
  ResolvedLimits::Set limits;
  for (const Resource resource : kResources) {
    if (const auto limit = entry.budget.limits().enforced[resource]) limits[resource] = ResolvedLimit{*limit};
  }
  for (const Origin& each : entry.origins) {
    if (!each.observed && limits[each.resource]) limits[each.resource]->origin = each.origin;
  }
  return limits;
}

void Budgets::apply_limits(const Group& group, Keep keep) {
  if (!restoring_ && keep == Keep::none && part_ != Part::runs && tree_.weight_of(group) != 0) {
    for (const Device* device : devices_.listed()) entry_of(group, *device);
  }
  const auto own = entries_of(entries_, group.id);
  if (restoring_ || own.first == own.last) return;
  const GroupRules rules = tree_.rules_of(group);
  for (auto& [key, entry] : own) {
    const Device& device = *devices_.by_id(key.second);
    ResolvedLimits limits = binding_limits(rules, device);
    const ResolvedLimits::Set before = enforced_limits(entry);
    for (const Resource resource : kResources) {
      const std::optional<ResolvedLimit>& old = before[resource];
      std::optional<ResolvedLimit>& limit = limits.enforced[resource];
      if (!old || (limit && limit->value <= old->value)) continue;
      // It may be a share, which cannot be worked out again until the device has answered.
      const bool awaits_device = !old->origin && !limit && !device.tables && device.problem.empty();
      if (keep == Keep::tighter || awaits_device) limit = old;
    }
    // The old reserve stays for now: a new one must not refuse a group before that has learnt that it may use it.
    if (keep == Keep::tighter) {
      const ledger::Limits old = entry.budget.limits();
      for (const Resource resource : kResources) {
        const std::optional<Count>& most = old.unreserved[resource];
        limits.unreserved[resource] = most ? std::optional(ResolvedLimit{*most}) : std::nullopt;
      }
      if (old.may_use_reserve) limits.may_use_reserve = std::make_shared<model::LimitOrigin>();
    }
    apply(entry, group, std::move(limits));
    if (keep == Keep::none) apply_guarantee(entry, group, device);
    if (entry.is_used) save(key, entry.budget);
  }
}

void Budgets::recount_cpus(const Group& group) {
  for (const Group* each = &group; each != nullptr; each = each->parent) {
    if (tree_.recount_cpus(*each)) apply_limits(*each);
  }
}

void Budgets::forget(const Group& group) {
  const auto own = entries_of(entries_, group.id);
  entries_.erase(own.first, own.last);
}

void Budgets::sample(const Group& top) {
  for (auto& [key, entry] : entries_of(entries_, top.id)) entry.budget.sample();
}

void Budgets::find_overdrafts() {
  for (auto& [key, entry] : entries_of(entries_, tree_.root().id)) entry.budget.find_overdrafts();
}

std::optional<Counts> Budgets::counts(const Group& group, const Device& device) const {
  const auto entry = entries_.find({group.id, device.id});
  if (entry == entries_.end() || !entry->second.is_used) return std::nullopt;
  const ledger::Budget& budget = entry->second.budget;
  Counts counts;
  for (const Resource resource : kResources) {
    const ledger::Tally& tally = budget.tally(resource);
    counts[resource] = {.current = budget.current(resource),
                        .peak = tally.peak,
                        .refused = tally.refused,
                        .would_refuse = tally.would_refuse,
                        .created = budget.created(resource),
                        .held_at_end = tally.held_at_end};
  }
  return counts;
}

model::Breach Budgets::breach_of(const ledger::Overrun& overrun, const Device& device, bool observed) const {
  const std::uint64_t group = overrun.budget->group();
  model::Breach breach{overrun.limit, overrun.held, tree_.by_id(group)->path};
  if ((breach.guarantee = overrun.part)) {
    breach.origin = {model::LimitOrigin::Kind::guarantee, device.rule.guarantee_source, ""};
    return breach;
  }
  if (!observed && overrun.budget->limits().enforced[overrun.resource] != overrun.limit) {
    breach.origin = {model::LimitOrigin::Kind::reserve, device.rule.source, ""};
    return breach;
  }
  for (const Origin& each : entries_.at({group, device.id}).origins) {
    if (each.resource == overrun.resource && each.observed == observed && each.origin) breach.origin = *each.origin;
  }
  return breach;
}

std::optional<Count> Budgets::terminate_after(const Group& group, const Device& device) const {
  return tighter(entries_.at({group.id, device.id}).terminate_after,
                 group.parent == nullptr ? std::nullopt : terminate_after(*group.parent, device));
}

void Budgets::save(const Key& key, const ledger::Budget& budget) {
  store::SavedBudget saved{key.first, key.second};
  for (const Resource resource : kResources) {
    saved.tallies[resource] = budget.tally(resource);
    saved.entitlements[resource] = budget.entitlement(resource);
  }
  state_.put(saved);
}

void Budgets::save_path(const Group& group, const Device& device) {
  for (const Group* each = &group; each != nullptr; each = each->parent) {
    const Key key{each->id, device.id};
    const ledger::Budget& budget = entries_.at(key).budget;
    save(key, budget);
    if (budget.is_sample_due() && unsampled_.insert(key).second) sample_timer_.fire_within(std::chrono::seconds(1));
  }
}

void Budgets::save_all() {
  sample(tree_.root());
  for (const auto& [key, entry] : entries_) {
    if (entry.is_used) save(key, entry.budget);
  }
}

}  // namespace rdmacg::daemon
