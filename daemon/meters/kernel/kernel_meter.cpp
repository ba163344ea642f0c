#include "daemon/meters/kernel/kernel_meter.h"

#include <rdma/ib_user_ioctl_verbs.h>

#include <algorithm>
#include <numeric>

#include "daemon/groups/tree_walk.h"
#include "daemon/io/log.h"
#include "daemon/meters/kernel/templates.h"
#include "daemon/meters/kernel/units.h"
#include "daemon/meters/pools.h"
#include "loader/pins.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;
using loader::atomically;

constexpr std::array<const char*, bpf::kTables> kTableNames{"cgroups", "contexts", "running commands", "objects",
                                                            "failures"};

// Returns whether its counts were ours already.
bool take_over(const Loaded& loaded, const MeterParts& parts) {
  bpf::Shared& shared = loaded.shared();
  const bool is_ours = is_owner(shared, parts.runtime_dir) && shared.hierarchy == parts.hierarchy.number() &&
                       shared.root_cgroup == parts.hierarchy.info("/").value().id;
  if (!is_ours) loaded.reset();
  std::ranges::fill(shared.owner, 0);
  parts.runtime_dir.copy(&shared.owner[0], sizeof shared.owner - 1);
  shared.hierarchy = parts.hierarchy.number();
  shared.is_disabled = parts.tree.is_disabled() ? 1 : 0;
  shared.daemon = loaded.control.identify();
  return is_ours;
}

std::string lost_records_text(Count count) {
  return fmt::format(
      "the history lacks {} jobs or cgroups that ended while rdmacgd was away, since the kernel meter "
      "had no room left to keep their records",
      count);
}

bool has_limits(const policy::Rule& rule) { return policy::limits_something(rule.limits); }

}  // namespace

void take_saved_tables(const std::shared_ptr<const Loaded>& saved, const MeterParts& parts,
                       const std::function<void(const std::vector<LeftCounts>&)>& keep) {
  bpf::Shared& shared = saved->shared();
  if (shared.hierarchy != parts.hierarchy.number() || shared.root_cgroup != parts.hierarchy.info("/").value().id)
    return;
  if (shared.lost_records != 0) log(LOG_WARNING, lost_records_text(std::exchange(shared.lost_records, 0)));
  const Origins origins(saved->tables.origins(), shared.last_origin);
  CounterMap counters(*saved, parts.devices, parts.tree, [](const CounterMap::Binding& /*binding*/) {});
  counters.take_news();
  KernelFailures failures(saved, counters, origins, parts);
  failures.take_news();
  failures.resume();
  Readings readings(*saved, counters);
  const auto every = [](auto /*device*/) { return true; };
  keep(readings.read(parts.tree.root(), every));
  readings.clear(every);
}

KernelMeter::KernelMeter(std::shared_ptr<const Loaded> loaded, const MeterParts& parts)
    : loaded_(std::move(loaded)),
      devices_(parts.devices),
      tree_(parts.tree),
      watches_cpusets_(parts.hierarchy.is_unified() || parts.hierarchy.name() == "cpuset"),
      was_counting_(take_over(*loaded_, parts)),
      origins_(loaded_->tables.origins(), loaded_->shared().last_origin),
      guarantees_(*loaded_, tree_),
      counters_(*loaded_, devices_, tree_,
                [this](const CounterMap::Binding& binding) { write_limits(binding, false); }),
      readings_(*loaded_, counters_),
      failures_(loaded_, counters_, origins_, parts, this),
      sweeper_(*loaded_, counters_, failures_, parts.recorder),
      recounter_(loaded_,
                 [this] {
                   atomically(loaded_->shared().has_news) = 1;  // so that the next recount is planned
                   take_news();
                   counters_.note_users();
                 }),
      connections_(
          tree_, devices_, parts.recorder, [this] { return qp_users(); }, [this] { take_news(); }),
      wakeups_(Source::on_io(loaded_->wakeups.value().fd(), EPOLLIN, [this] { on_wakeup(); })),
      rest_(Source::timer([this] { wakeups_.set_enabled(true); })),
      gate_retry_(Source::timer([this] {
        has_gates_.reset();
        update_gates();
      })) {
  update_templates();
  atomically(loaded_->shared().root_cgroup) = parts.hierarchy.info("/").value().id;
  atomically(loaded_->shared().has_news) = 1;
  take_news();
  std::vector<const Group*> groups;
  for (TreeWalk walk(tree_, tree_.root()); const Group* group = walk.next();) groups.push_back(group);
  // The gates must not come off for want of a limit that a later group has.
  for (const Group* group : groups) {
    if (!group->is_run() && std::ranges::any_of(group->overrides, has_limits)) overridden_.insert(group->id);
  }
  for (const Group* group : groups) apply(*group, false);
  has_applied_all_ = true;
  apply(tree_.root(), false);
  recounter_.recount_within(0s);
  if (const Count lost = loaded_->shared().lost_records; lost != 0) log(LOG_WARNING, lost_records_text(lost));
}

// Jobs can wake us without end, so this gets fifty turns a second at most.
void KernelMeter::on_wakeup() {
  if (loaded_->wakeups) loaded_->wakeups->take(SIZE_MAX, [](const void* /*entry*/) {});
  take_news();
  wakeups_.set_enabled(false);
  rest_.fire_within(20ms);
}

void KernelMeter::take_news() {
  auto has_news = atomically(loaded_->shared().has_news);
  if (has_news == 0 || has_news.exchange(0) == 0) return;
  counters_.take_news();
  failures_.take_news();
  take_connection_news(*loaded_, counters_, connections_);
  sweeper_.plan();
  Count contexts = 0;
  for (const CounterMap::Binding* root : counters_.of(tree_.root()))
    contexts += count_of(loaded_->counter(root->slot).of[bpf::kContexts].held);
  if (contexts != 0) recounter_.recount_within(1min);
  if (std::exchange(contexts_, contexts) < contexts) connections_.look_soon();
}

std::vector<QpUser> KernelMeter::qp_users() const {
  std::vector<QpUser> users;
  for (ContextUse& use : contexts(tree_.root()))
    users.push_back({use.group->id, use.device, use.holder, use.uid, std::move(use.command), use.held[Resource::qp]});
  return users;
}

void KernelMeter::catch_up(Source::Callback done) {
  failures_.when_resumed(
      [this, done = std::move(done)] { connections_.catch_up([this, done] { recounter_.recount(done); }); });
}

void KernelMeter::update_templates() {
  const std::pair wanted(tree_.rulebook(), devices_.version());
  if (std::exchange(templates_of_, wanted) == wanted) return;
  const std::uint32_t spare = 1 - loaded_->shared().rules % 2;
  const Result<> written = write_templates(*wanted.first, devices_.listed(), sysconf(_SC_NPROCESSORS_CONF), origins_,
                                           loaded_->tables.rules()[spare]);
  atomically(loaded_->shared().rules) = spare;
  const std::string problem =
      written ? "" : written.error() + ", so a new cgroup is limited only once rdmacgd has seen it";
  if (std::exchange(template_problem_, problem) != problem && !written) log(LOG_WARNING, problem);
}

// The gates run in every read, write and ioctl on the node, so they are attached only while a limit needs them.
void KernelMeter::update_gates() {
  bpf::Shared& shared = loaded_->shared();
  shared.wants_gates = tree_.rulebook()->enforces_limits() || !overridden_.empty() ? 1 : 0;
  const bool wanted = shared.wants_gates != 0 && !tree_.is_disabled();
  // `rdmacgd --disable` may have taken the gates off behind our back.
  const __u32 is_disabled = tree_.is_disabled() ? 1 : 0;
  if (atomically(shared.is_disabled).exchange(is_disabled) != is_disabled) has_gates_.reset();
  if (std::exchange(has_gates_, wanted) == wanted) return;
  const bool had_gates = loader::has_gates(loaded_->generation());
  const std::string known_problem = std::exchange(gate_problem_, "");
  if (!wanted) {
    loader::detach_gates(loaded_->generation());
  } else if (const Result<> attached = loader::attach_gates(loaded_->generation()); !attached) {
    gate_problem_ = attached.error() + ", so the kernel meter refuses nothing";
    if (gate_problem_ != known_problem) log(LOG_ERR, gate_problem_);
    gate_retry_.fire_within(10s);
  }
  if (had_gates != wanted || !known_problem.empty()) ++atomically(loaded_->shared().gate_epoch);
}

void KernelMeter::write_limits(const CounterMap::Binding& binding, bool only_tighter) {
  bpf::Counter& counter = loaded_->counter(binding.slot);
  if (atomically(counter.ended) != 0) return;  // its record needs the limits that it had
  if (counter.parent == 0) {
    std::ranges::fill(counter.name, 0);
    to_bytes(binding.device->name).copy(&counter.name[0], sizeof counter.name - 1);
  }
  const ResolvedLimits resolved = binding_limits(tree_.rules_of(*binding.group), *binding.device);
  const bpf::Limits limits = origins_.kernel_limits(resolved);
  bool is_limited = false;
  for (const Resource resource : kResources) {
    const std::size_t key = index_of(resource);
    bpf::Gauge& gauge = counter.of[key];
    const __s64 own = std::min(limits.enforced[key], only_tighter ? gauge.limits[1] : bpf::kNoLimit);
    // A new reserve must not refuse a group before that has learnt that it may use it.
    const __s64 unreserved = only_tighter ? gauge.limits[0] : kernel_limit(value_of(resolved.unreserved[resource]));
    if (own == limits.enforced[key]) atomically(gauge.origins[0]) = limits.origins[key][0];
    atomically(gauge.origins[1]) = limits.origins[key][1];
    atomically(gauge.limits[0]) = std::min(own, unreserved);
    atomically(gauge.limits[1]) = own;
    atomically(gauge.observed_limit) = limits.observed[key];
    is_limited |= gauge.limits[0] != bpf::kNoLimit;
  }
  // A new pool must not refuse a workload before that has its weight.
  if (counter.parent == 0) {
    is_limited |= only_tighter || !has_applied_all_ ? counter.splits != 0 && counter.is_limited != 0
                                                    : guarantees_.write_root(binding);
  }
  guarantees_.write_holder(binding, !only_tighter);
  atomically(counter.may_use_reserve) = limits.may_use_reserve | (only_tighter ? counter.may_use_reserve : 0);
  atomically(counter.terminate_after) = limits.terminate_after;
  atomically(counter.is_limited) = is_limited ? 1 : 0;
}

// Whether a template could give it another limit than its own. Half the table is kept for cgroups that are in use.
// The root's counters have the names of the devices, for a daemon that starts after one has gone.
bool KernelMeter::needs_own_counters(const Group& group) const {
  if (!group.overrides.empty() || group.parent == nullptr) return true;
  if (!group.made_by_root || loaded_->shared().taken[bpf::kCounterTable] >= bpf::kMaxCounters / 2) return false;
  const GroupRules rules = tree_.rules_of(group);
  if (rules.is_particular() || tree_.weight_of(group) != 0) return true;
  // A cpuset that we cannot watch may not have been written yet.
  return template_problem_.empty() ? watches_cpusets_ && rules.has_per_cpu() : !rules.all().empty();
}

void KernelMeter::apply(const Group& group, bool only_tighter) {
  if (group.is_run()) return;
  update_templates();
  take_news();
  for (const CounterMap::Binding* binding : counters_.of(group)) write_limits(*binding, only_tighter);
  if (!group.gone && needs_own_counters(group)) {
    for (const Device* device : devices_.listed()) counters_.make(group, *device, origins_);
  }
  if (!only_tighter && (group.parent == nullptr || group.part_holder() == &group)) guarantees_.settle(group);
  overridden_.erase(group.id);
  if (std::ranges::any_of(group.overrides, has_limits)) overridden_.insert(group.id);
  if (!only_tighter || tree_.rulebook()->enforces_limits()) update_gates();
}

void KernelMeter::forget(const Group& group) {
  counters_.forget(group);
  guarantees_.forget(group);
  connections_.forget(group);
  sweeper_.plan();
  if (overridden_.erase(group.id) != 0) update_gates();
}

void KernelMeter::sample(const Group& top) {
  take_news();
  if (!top.gone && (top.parent == nullptr || top.part_holder() != nullptr)) guarantees_.settle(top);
  readings_.sample(top);
}

std::vector<LeftCounts> KernelMeter::drop_ended_devices() {
  take_news();
  const std::set<std::uint64_t> ended = counters_.ended_devices();
  if (ended.empty()) return {};
  std::vector<LeftCounts> left = readings_.take(tree_.root(), [&](auto device) { return ended.contains(device); });
  for (const std::uint64_t device : ended) counters_.forget_device(device);
  sweeper_.plan();
  return left;
}

std::vector<LeftCounts> KernelMeter::stop() {
  take_news();
  failures_.resume();
  std::vector<LeftCounts> left = readings_.take(tree_.root(), [](auto /*device*/) { return true; });
  if (loaded_->is_unloaded()) return left;
  loaded_->reset();
  loader::detach_gates(loaded_->generation());
  return left;
}

const Failure* KernelMeter::latest_failure(pid_t pid, const Amounts& amounts, int error) {
  take_news();
  return failures_.latest_of(pid, amounts, error);
}

PerResource<std::optional<Count>> KernelMeter::rooms(const Group& group, const Device& device) const {
  guarantees_.settle();
  return rooms_of(group, device, *this, tree_, Pools(*this, tree_, device));
}

PerResource<Count> KernelMeter::parts(const Group& group, const Device& device) const {
  PerResource<Count> parts;
  for (const CounterMap::Binding* binding : counters_.of(group)) {
    bpf::Counter& counter = loaded_->counter(binding->slot);
    if (binding->device != &device || counter.holder != binding->slot) continue;
    for (const Resource resource : kResources)
      parts[resource] += count_of(atomically(counter.stakes[index_of(resource)].part));
  }
  return parts;
}

std::vector<ContextUse> KernelMeter::contexts(const Group& top) const {
  std::vector<ContextUse> contexts;
  for (const bpf::Account& account : loaded_->tables.accounts()) {
    const CounterMap::Binding* leaf =
        account.is_open != 0 && account.context != 0 ? counters_.at(account.leaf) : nullptr;
    if (leaf == nullptr || !leaf->group->is_within(top)) continue;
    contexts.push_back({leaf->group, leaf->device, holder_of(account), static_cast<pid_t>(account.opener), account.uid,
                        from_array(account.command), held_by(account),
                        account.driver == RDMA_DRIVER_MLX5 || account.driver == 0});
  }
  return contexts;
}

void KernelMeter::audit(bool quick, std::function<void(model::AuditReport)> done) {
  if (!quick) recounter_.scan_next_time();
  recounter_.recount([done = std::move(done)] { done({}); }, true);
}

void KernelMeter::describe(model::Description& description) const {
  const bpf::Shared& shared = loaded_->shared();
  description.contexts = 0;
  for (const CounterMap::Binding* root : counters_.of(tree_.root())) {
    description.contexts += count_of(loaded_->counter(root->slot).of[bpf::kContexts].held);
  }
  const char* gates = shared.facts.gates_are_lsm != 0 ? "lsm" : "fmod_ret";
  description.meter_gates = traits().is_enforcing && has_gates_.value_or(false) && gate_problem_.empty() ? gates : "";
  description.lost_records = shared.lost_records;
  description.meter_overflows =
      std::accumulate(std::begin(shared.overflows), std::end(shared.overflows), Count{shared.lost_records});

  const auto trouble = [&](std::string message, const char* remedy) {
    if (!message.empty()) description.troubles.push_back({"meter", std::move(message), remedy});
  };
  trouble(gate_problem_, "see dmesg; rdmacgd keeps trying");
  trouble(template_problem_, "use presets, or fewer rules with wildcards");
  if (shared.lost_records != 0) {
    description.troubles.push_back({"history", lost_records_text(shared.lost_records),
                                    "their limits held; rdmacgd --unload-meter and a restart clear this"});
  }
  for (std::size_t table = 0; table < bpf::kTables; ++table) {
    if (shared.overflows[table] == 0) continue;
    trouble(fmt::format("the kernel meter's table of {} was full {} times, and what did not fit went on uncounted",
                        kTableNames.at(table), shared.overflows[table]),
            "see who holds the most with rdmactl ps; rdmacgd --unload-meter and a restart clear this");
  }
  if (shared.facts.driver != 0 && shared.facts.reads_devx == 0) {
    trouble("no mlx5 device could make a DEVX object for the trial, so one counts as the kind that its command named",
            "if the devices have DEVX, run rdmacgd --load-meter; a limit on hca_object binds rewritten commands too");
  }
  if (shared.facts.sees_pins == 0) {
    trouble("no hook sees what an MR pins, so mr_mem counts the size that its command named",
            "none is needed unless users rewrite commands; RLIMIT_MEMLOCK binds them too");
  }
}

}  // namespace rdmacg::daemon
