#include "daemon/meters/kernel/failures.h"

#include <algorithm>

#include "daemon/meters/kernel/units.h"
#include "daemon/meters/pools.h"

namespace rdmacg::daemon {
namespace {

using loader::atomically;

// In the order of bpf::ReportKind.
constexpr std::array kKinds{Failure::Kind::refused,    Failure::Kind::observed, Failure::Kind::failed,
                            Failure::Kind::over_quota, Failure::Kind::shut_out, Failure::Kind::terminated,
                            Failure::Kind::failed};

void stamp(bpf::Report& report, const bpf::Stamp& latest) {
  if (latest.count < report.stamps[report.stamp % 2].count) return;
  report.stamps[(report.stamp + 1) % 2] = latest;
  ++atomically(report.stamp);
}

// Fills in whose limit it is and, if it is still in force, where it comes from.
model::Breach breach_at(const GroupTree& tree, const Group& group, const Device& device, Resource resource,
                        bool is_observed, Count limit, Count held) {
  model::Breach breach{limit, held, group.path};
  const ResolvedLimits limits = binding_limits(tree.rules_of(group), device);
  const std::optional<ResolvedLimit>& ours = is_observed ? limits.observed[resource] : limits.enforced[resource];
  // Where the reserve begins moves with the kernel's own use.
  if (const auto& reserve = limits.unreserved[resource]; reserve && !is_observed && value_of(ours) != limit) {
    breach.origin = *reserve->origin;
    return breach;
  }
  // The rules may have changed since the failure.
  if (!ours || (ours->is_provisional ? ours->value > limit : ours->value != limit)) return breach;
  breach.origin = *ours->origin;
  return breach;
}

}  // namespace

KernelFailures::KernelFailures(std::shared_ptr<const Loaded> loaded, CounterMap& counters, const Origins& origins,
                               const MeterParts& parts, const Meter* meter)
    : meter_(meter),
      shared_loaded_(std::move(loaded)),
      loaded_(*shared_loaded_),
      counters_(counters),
      origins_(origins),
      devices_(parts.devices),
      tree_(parts.tree),
      controller_(parts.controller),
      recorder_(parts.recorder) {
  bpf::Shared& shared = loaded_.shared();
  for (std::size_t word = 0; word < std::size(shared.report_slots); ++word) {
    atomically(shared.changed_reports[word]) |= atomically(shared.report_slots[word]);
  }
}

void KernelFailures::take_news() {
  if (Clock::now() - latest_since_ > std::chrono::minutes(1) || latest_.size() >= bpf::kMaxCalls) {
    older_ = std::exchange(latest_, {});
    latest_since_ = Clock::now();
  }
  ++atomically(loaded_.shared().takings);
  std::vector<std::pair<__u64, std::uint32_t>> by_time;
  loader::take_bits(loaded_.shared().changed_reports, [&](std::uint32_t slot) {
    bpf::Report& report = loaded_.tables.reports()[slot];
    if (atomically(report.word) != 0) by_time.emplace_back(atomically(report.time), slot);
  });
  std::ranges::sort(by_time);
  Holdings holdings;
  const bool was_holding = !held_back_.empty();
  for (const auto& [time, slot] : by_time) take(slot, holdings);
  if (was_holding || held_back_.empty()) return;
  recorder_.when_on_disk([this, lives = std::weak_ptr(awaiting_)] {
    if (!lives.expired()) resume();
  });
}

void KernelFailures::when_resumed(Source::Callback done) {
  held_back_.empty() ? done() : awaiting_->add(std::move(done));
}

void KernelFailures::resume() {
  Holdings holdings;
  for (const std::uint32_t slot : std::exchange(held_back_, {})) take(slot, holdings);
  awaiting_->release();
}

void KernelFailures::take(std::uint32_t slot, Holdings& holdings) {
  bpf::Report& report = loaded_.tables.reports()[slot];
  const auto count = static_cast<std::uint32_t>(atomically(report.word));
  std::optional<Failure> failure = failure_of(report);
  if (!failure) return;
  const auto [entry, is_new] = taken_.try_emplace(slot, 0);
  if (const bpf::Stamp earlier = report.stamps[report.stamp % 2]; is_new && earlier.event != 0) {
    Failure replayed = *failure;
    replayed.replays = earlier.event;
    replayed.occurrences = earlier.total;
    record(std::move(replayed), report, holdings);
    entry->second = static_cast<std::uint32_t>(earlier.count);
    held_back_.insert(slot);
  }
  if (held_back_.contains(slot)) return;
  const std::uint32_t before = std::exchange(entry->second, count);
  if (count == before) return;
  failure->occurrences = count - before;
  if (before == 0) failure->span = std::max(age_of(report.first_time) - failure->age, std::chrono::microseconds());
  if (failure->kind != Failure::Kind::observed) latest_[{failure->pid, failure->resource}] = {++numbered_, *failure};
  if (failure->breach && failure->breach->key) count_refusals(report.leaf, *failure->breach->key, count - before);
  if (const auto table = causes::Request(report.attempt.arguments, failure->resource).exhausted_table())
    count_refusals(report.leaf, *table, count - before);
  failure->receipts.push_back({count - before, [loaded = shared_loaded_, slot, count](std::int64_t event, Count total) {
                                 stamp(loaded->tables.reports()[slot], {event, total, count});
                               }});
  record(std::move(*failure), report, holdings);
}

void KernelFailures::record(Failure failure, const bpf::Report& report, Holdings& holdings) {
  if (!failure.breach) return recorder_.find_cause(std::move(failure), *counters_.at(report.leaf)->group);
  if (recorder_.record_repeat(failure)) return;
  if (const CounterMap::Binding* limited = counters_.at(report.counter);
      limited != nullptr && !limited->group->job.empty())
    add_may_request(*failure.breach, tree_.rules_of(*limited->group), *failure.device, failure.resource);
  const CounterMap::Binding* top = failure.age > kHoldersLast ? nullptr : counters_.at(report.counter);
  const auto [held, is_new] = holdings.try_emplace({top, failure.resource, loaded_.counter(report.leaf).first_opened});
  if (is_new && top != nullptr) held->second = holdings_below(*top, failure.resource, report.time);
  const bool met_pool = failure.breach->guarantee && top != nullptr && meter_ != nullptr;
  const std::vector<Holding> holders =
      met_pool ? Pools(*meter_, tree_, *failure.device).in_pool(held->second, failure.resource) : held->second;
  recorder_.record(std::move(failure), holders);
}

void KernelFailures::free(const Taken& on_disk) {
  for (const auto& [slot, count] : on_disk) {
    if (loaded_.control.run(bpf::kFreeReport, {slot, count}).out[0] == 0) continue;
    taken_.erase(slot);
    held_back_.erase(slot);
  }
}

// The programs count only their own, and not those of an rdma.max or of a firmware that has run out.
void KernelFailures::count_refusals(std::uint32_t leaf, Resource key, Count count) const {
  for (std::uint32_t slot = leaf; slot != 0; slot = loaded_.counter(slot).parent) {
    atomically(loaded_.counter(slot).of[index_of(key)].refused) += count;
  }
}

std::optional<Failure> KernelFailures::failure_of(const bpf::Report& report) {
  const CounterMap::Binding* leaf = counters_.bind(report.leaf);
  if (leaf == nullptr) return std::nullopt;  // the loader's trial, which frees its own
  const Resource resource = kResources.at(report.key);
  Failure failure{.kind = kKinds.at(report.kind),
                  .pid = static_cast<pid_t>(report.pid),
                  .uid = report.uid,
                  .command = from_array(report.command),
                  .group = leaf->group->id,
                  .workload = leaf->group->workload().id,
                  .cgroup = leaf->group->path,
                  .job = leaf->group->job_name(),
                  .device = leaf->device,
                  .resource = resource,
                  .amount = count_of(report.amount),
                  .bytes = count_of(report.bytes),
                  .error = static_cast<int>(report.error),
                  .attempt = report.attempt,
                  .streak = report.streak,
                  .age = age_of(report.time)};
  if (report.kind == bpf::kDeviceLost) {
    failure.error = ENODEV;
    failure.attempt.arguments.verb = static_cast<__u8>(Verb::hold_device);
  }
  if (failure.kind == Failure::Kind::failed) {
    failure.snapshot = {{count_of(report.memlock.soft), count_of(report.memlock.hard), count_of(report.pinned)},
                        {count_of(report.descriptors.soft), count_of(report.descriptors.hard)},
                        count_of(report.held),
                        report.network};
    if (verb_of(failure) == Verb::open_node) failure.device = devices_.by_node(node_of(failure));
    if (may_be_rdma_max(failure)) failure.breach = full_rdma_max(failure, *leaf);
    return failure;
  }
  // The counter is the leaf, an ancestor, or the workload of one of those.
  const Group* group = leaf->group;
  while (group->parent != nullptr && group->cgroup_id != loaded_.counter(report.counter).cgroup) group = group->parent;
  failure.breach = model::Breach{count_of(report.limit), count_of(report.held), group->path};
  if (failure.kind == Failure::Kind::over_quota || failure.kind == Failure::Kind::shut_out) return failure;
  if (report.origin == bpf::kPoolOrigin) {
    failure.breach->guarantee = count_of(report.part);
    failure.breach->origin = {model::LimitOrigin::Kind::guarantee, leaf->device->rule.guarantee_source, ""};
  } else if (!(failure.breach->origin = origins_.find(report.origin))) {
    failure.breach = breach_at(tree_, *group, *leaf->device, resource, failure.kind == Failure::Kind::observed,
                               failure.breach->limit, failure.breach->held);
  }
  return failure;
}

// A process that is refused often ends at once, and then only our peaks show that its cgroup was full.
std::optional<model::Breach> KernelFailures::full_rdma_max(const Failure& failure,
                                                           const CounterMap::Binding& leaf) const {
  const Resource key = controller_key(failure.resource);
  if (auto breach = controller_.limit_met_by(failure.pid, *leaf.device, key)) return breach;
  for (const CounterMap::Binding* each = &leaf; each != nullptr;
       each = counters_.at(loaded_.counter(each->slot).parent)) {
    const bpf::Counter& counter = loaded_.counter(each->slot);
    std::optional<model::Breach> breach = controller_.limit_of(*each->group, *leaf.device, key);
    if (!breach || count_of(counter.of[index_of(key)].peak) < breach->limit) continue;
    breach->held = breach->limit;
    return breach;
  }
  return std::nullopt;
}

// One for each job or cgroup and user, under the name of its largest context's process. A cgroup whose first
// context came after `time` had no part in the failure.
std::vector<Holding> KernelFailures::holdings_below(const CounterMap::Binding& top, Resource resource,
                                                    __u64 time) const {
  struct Sum {
    Count count = 0;
    Count most = 0;
    const bpf::Account* largest = nullptr;
  };
  std::map<std::pair<const Group*, uid_t>, Sum> sums;
  for (const bpf::Account& account : loaded_.tables.accounts()) {
    const Count held = account.is_open != 0 ? held_by(account)[resource] : 0;
    const CounterMap::Binding* leaf = held != 0 ? counters_.at(account.leaf) : nullptr;
    if (leaf == nullptr || leaf->device != top.device || !leaf->group->is_within(*top.group)) continue;
    if (loaded_.counter(leaf->slot).first_opened > time) continue;
    const Group* job = leaf->group->job_group();
    Sum& sum = sums[{job != nullptr ? job : leaf->group, account.uid}];
    sum.count += held;
    if (held > sum.most) sum = {sum.count, held, &account};
  }
  std::vector<Holding> holdings;
  holdings.reserve(sums.size());
  for (const auto& [whose, sum] : sums) {
    const auto& [group, uid] = whose;
    holdings.push_back({sum.count, holder_in(*group, uid, holder_of(*sum.largest), from_array(sum.largest->command))});
  }
  return holdings;
}

const Failure* KernelFailures::latest_of(pid_t pid, const Amounts& amounts, int error) const {
  const Numbered* last = nullptr;
  for (const Latest* part : {&latest_, &older_}) {
    for (auto each = part->lower_bound({pid, {}}); each != part->end() && each->first.first == pid; ++each) {
      const auto& [number, failure] = each->second;
      const bool fits = amounts[failure.resource] != 0 && (failure.error != 0 ? failure.error : ENOMEM) == error;
      if (fits && (last == nullptr || number > last->number)) last = &each->second;
    }
  }
  return last == nullptr ? nullptr : &last->failure;
}

}  // namespace rdmacg::daemon
