#include "daemon/meters/backstop.h"

#include <algorithm>
#include <climits>

#include "base/files.h"
#include "base/text.h"
#include "daemon/io/log.h"
#include "host/rdma_controller.h"

namespace rdmacg::daemon {
namespace {

constexpr const char* kUnsafeKernel =
    "it is not written, because on this kernel an rdma.max on a cgroup that ends crashes the node when the device is "
    "removed or its driver restarted (see unsafe_backstops in rdmacg-policy(5))";

}  // namespace

Backstop::Backstop(const host::Hierarchy& hierarchy, const DeviceList& devices, GroupTree& tree, store::StateLog& state,
                   const store::SavedState& saved)
    : hierarchy_(hierarchy),
      devices_(devices),
      tree_(tree),
      state_(state),
      rdma_hierarchy_(host::find_rdma_hierarchy()),
      has_controller_(host::has_rdma_controller(hierarchy)),
      is_kernel_safe_(host::kernel_frees_rdma_pools()) {
  for (const auto& [key, backstop] : saved.backstops) {
    const Group* group = tree_.by_id(backstop.group);
    const Device* device = devices_.by_id(backstop.device);
    if (group != nullptr && device != nullptr) record(*group, *device, backstop.written);
  }
  // Release 0.1.0 wrote backstops on any kernel, and kept no trace of the cgroups that had ended.
  const bool had_backstops = !written_.empty() || !tree_.rulebook()->backstop_rules().empty();
  if (saved.wrote_unsafe_backstop || (saved.is_from_first_release && had_backstops)) note_unsafe_write();
}

// Nothing that the daemon could do makes one safe on an older kernel: any cgroup can be removed while it is stopped.
bool Backstop::may_write() const { return is_kernel_safe_ || tree_.rulebook()->policy().unsafe_backstops(); }

void Backstop::note_unsafe_write() {
  if (!is_kernel_safe_ && has_controller_ && !std::exchange(wrote_unsafely_, true)) state_.put_unsafe_backstop();
}

bool Backstop::is_wanted(const Group& group) const {
  if (tree_.rulebook()->backstop_rules().empty()) return false;
  return std::ranges::any_of(tree_.rules_of(group).all(), [](const policy::Rule* rule) { return has_backstop(*rule); });
}

// Gives the cgroup an rdma.max, by enabling the controller on the way down to it.
Result<> Backstop::enable_controller_for(const Group& group) const {
  if (!has_controller_) return failure("the kernel's rdma controller is not in the {} hierarchy", hierarchy_.name());
  if (group.parent == nullptr) return failure("the root cgroup has no rdma.max");
  if (!hierarchy_.is_unified()) return {};
  const Group& parent = *group.parent;
  if (parent.parent != nullptr) {
    if (auto above = enable_controller_for(parent); !above) return above;
  }
  // A cgroup with a backstop of its own is one that jobs run in.
  return host::enable_rdma_below(hierarchy_, parent.path, is_wanted(parent));
}

void Backstop::record(const Group& group, const Device& device, Written written) {
  const auto known = written_.find({group.id, device.id});
  if (known == written_.end() ? written.empty() : known->second == written) return;
  tree_.keep_saved(group);
  state_.put(store::SavedBackstop{group.id, device.id, written});
  if (written.empty()) {
    written_.erase(known);
  } else {
    written_[{group.id, device.id}] = std::move(written);
  }
}

Result<> Backstop::apply_on(const Group& group, const Device& device, const ResolvedLimits::Set& wanted) {
  const auto known = written_.find({group.id, device.id});
  const Written before = known == written_.end() ? Written() : known->second;
  Written after;
  std::string changes;
  for (const Resource key : policy::kBackstopResources) {
    std::optional<Count> ours = value_of(wanted[key]);
    if (ours >= Count{INT_MAX}) ours.reset();
    const auto last = before.find(key);
    if (!ours && last == before.end()) continue;
    // A value that is not the one that we wrote is someone else's, such as a container runtime's.
    const std::optional<Count> now = host::read_rdma_value(hierarchy_, group.path, "rdma.max", device.name, key);
    const bool is_ours = last != before.end() && (!last->second.ours || last->second.ours == now);
    const std::optional<Count> theirs = is_ours ? last->second.theirs : now;
    const std::optional<Count> target = tighter(theirs, ours);
    if (target != theirs) after[key] = {ours, theirs};
    if (target != now) changes += fmt::format(" {}={}", key_of(key), target ? std::to_string(*target) : "max");
  }
  if (!changes.empty()) {
    if (auto enabled = enable_controller_for(group); !enabled) return enabled;
    if (!after.empty()) note_unsafe_write();
  }
  // The record goes first: after a crash, a value of ours that has none would pass for someone else's for ever.
  record(group, device, std::move(after));
  if (changes.empty()) return {};
  state_.flush();
  return write_value(hierarchy_.file(group.path, "rdma.max"), to_bytes(device.name) + changes)
      .map_error([&](auto error) {
        record(group, device, before);
        return error;
      });
}

void Backstop::apply_limits(const Group& group) {
  if (group.is_run() || group.gone) return;
  const auto known_problem = problems_.extract(group.id);
  const bool wanted = may_write() && !tree_.is_disabled() && is_wanted(group);
  if (!wanted && written_.lower_bound({group.id, 0}) == written_.lower_bound({group.id + 1, 0})) return;

  const GroupRules rules = tree_.rules_of(group);
  std::string problem;
  for (const Device* device : devices_.listed()) {
    const Result<> done = apply_on(group, *device, wanted ? rules.limits_on(*device).backstop : ResolvedLimits::Set{});
    if (!done) problem = done.error();
  }
  if (problem.empty()) return;
  if ((!known_problem || known_problem.mapped() != problem) && group.made_by_root && hierarchy_.info(group.path)) {
    log(LOG_WARNING, fmt::format("no backstop for {}: {}", group.path, problem));
  }
  problems_[group.id] = std::move(problem);
}

void Backstop::forget(const Group& group) {
  written_.erase(written_.lower_bound({group.id, 0}), written_.lower_bound({group.id + 1, 0}));
  problems_.erase(group.id);
}

std::optional<Counts> Backstop::counts(const Group& group, const Device& device) const {
  if (!has_controller_ || group.is_run() || group.gone) return std::nullopt;
  Counts counts;
  for (const Resource key : policy::kBackstopResources) {
    const auto current = host::read_rdma_value(hierarchy_, group.path, "rdma.current", device.name, key);
    if (!current) return std::nullopt;
    counts[key].current = *current;
  }
  return counts;
}

host::RdmaLimits Backstop::rdma_max(const Group& group) const {
  if (!has_controller_ || group.is_run() || group.parent == nullptr) return {};
  if (group.started && !group.gone) return host::read_rdma_limits(hierarchy_, group.path);
  host::RdmaLimits limits;
  for (auto each = written_.lower_bound({group.id, 0}); each != written_.lower_bound({group.id + 1, 0}); ++each) {
    for (const auto& [key, written] : each->second)
      limits[devices_.by_id(each->first.second)->name][key] = written.ours;
  }
  return limits;
}

void Backstop::audit(bool /*quick*/, std::function<void(model::AuditReport)> done) {
  model::AuditReport report;
  for (const policy::Rule* rule : tree_.rulebook()->backstop_rules()) {
    if (may_write()) break;
    report.backstop_problems.push_back({rule->cgroup, fmt::format("{}: {}", rule->source, kUnsafeKernel),
                                        "use Linux 7.2 or later, or accept the risk with \"unsafe_backstops\": true"});
  }
  for (const auto& [id, problem] : problems_) {
    const Group& group = *tree_.by_id(id);
    if (!group.gone)
      report.backstop_problems.push_back({group.path, problem, "put the backstop on a cgroup further up"});
  }
  done(std::move(report));
}

void Backstop::describe(model::Description& description) const {
  if (!wrote_unsafely_) return;
  description.troubles.push_back(
      {"backstop",
       "a backstop has been written since this node booted, so its kernel can crash when an RDMA device is removed",
       "reboot before you restart the adapter's driver or remove a virtual function"});
}

// The kernel charges the cgroup that the process is in now, which need not be the one that opened the device.
std::optional<model::Breach> Backstop::tightest_limit(const host::Process& process, const Device& device,
                                                      Resource key) const {
  if (!rdma_hierarchy_) return std::nullopt;
  const std::vector<host::KernelLimit> limits = host::kernel_limits(*rdma_hierarchy_, process, device.name, key);
  const auto tightest = std::ranges::min_element(limits, {}, &host::KernelLimit::room);
  if (tightest == limits.end()) return std::nullopt;
  return with_origin({tightest->limit, tightest->held, tightest->path, key},
                     has_controller_ ? tree_.find(tightest->path) : nullptr, device);
}

std::optional<model::Breach> Backstop::limit_met_by(pid_t pid, const Device& device, Resource key) const {
  const auto process = host::Process::open(pid);
  const auto limit = process ? tightest_limit(*process, device, key) : std::nullopt;
  // Other processes may have freed a few objects since.
  return limit && limit->held + std::max<Count>(limit->limit / 50, 1) >= limit->limit ? limit : std::nullopt;
}

std::optional<model::Breach> Backstop::limit_of(const Group& group, const Device& device, Resource key) const {
  if (!has_controller_ || group.gone) return std::nullopt;
  const auto limit = host::read_rdma_value(hierarchy_, group.path, "rdma.max", device.name, key);
  return limit ? std::optional(with_origin({*limit, 0, group.path, key}, &group, device)) : std::nullopt;
}

model::Breach Backstop::with_origin(model::Breach breach, const Group* group, const Device& device) const {
  const Resource key = breach.key.value();
  const auto written = group == nullptr ? written_.end() : written_.find({group->id, device.id});
  if (written == written_.end() || !written->second.contains(key)) return breach;
  if (const auto ours = tree_.rules_of(*group).limits_on(device).backstop[key]) breach.origin = *ours->origin;
  return breach;
}

}  // namespace rdmacg::daemon
