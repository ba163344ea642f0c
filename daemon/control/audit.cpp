#include "daemon/control/audit.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "daemon/devices/resource_tracker.h"
#include "daemon/groups/tree_walk.h"

namespace rdmacg::daemon {
namespace {

// A device's name, and the process that opened contexts on it.
using Opening = std::pair<std::string, pid_t>;

struct OurCounts {
  std::map<Opening, PerResource<Count>> held;
  std::set<pid_t> openers;
  std::set<std::string> with_devx;  // devices on which we rightly count more than the tracker lists
};

OurCounts sum_by_opener(const std::vector<ContextUse>& contexts) {
  OurCounts ours;
  for (const ContextUse& context : contexts) {
    PerResource<Count>& held = ours.held[{context.device->name, context.opener}];
    for (const Resource resource : kResources) held[resource] += context.held[resource];
    ours.openers.insert(context.opener);
    if (context.may_use_devx) ours.with_devx.insert(context.device->name);
  }
  return ours;
}

struct TrackedProcess {
  model::Unmetered identity;
  PerResource<Count> listed;
  bool maps_a_device;  // asked only of processes that we do not count
};

struct TrackerAnswer {
  std::vector<TrackedProcess> processes;
  std::vector<std::string> errors;
};

// For the worker. A quick audit only looks for processes that we do not count.
TrackerAnswer ask_tracker(const host::Hierarchy& hierarchy, const std::vector<std::string>& devices,
                          const OurCounts& ours, bool quick) {
  TrackerAnswer tracked;
  for (const std::string& device : devices) {
    const auto counts = count_by_opener(device, !quick);
    if (!counts) {
      tracked.errors.push_back(counts.error());
      continue;
    }
    for (const auto& [pid, listed] : *counts) {
      const auto process = host::Process::open(pid);
      if (!process || pid == getpid() || (quick && ours.held.contains({device, pid}))) continue;
      tracked.processes.push_back(
          {{pid, process->uid(), process->command(), hierarchy.path_of(*process).value_or("/"), device},
           listed,
           !ours.openers.contains(pid) && contains(read_value("maps", process->folder()), "/uverbs")});
    }
  }
  return tracked;
}

// Our counts are from before and after the tracker was asked: one that moved meanwhile proves nothing.
void compare_processes(const TrackerAnswer& tracked, const OurCounts& before, const OurCounts& after,
                       model::AuditReport& report) {
  std::map<std::pair<pid_t, std::string>, model::Unmetered> unmetered;
  for (const model::Unmetered& each : report.unmetered) unmetered[{each.pid, each.device}] = each;
  for (const auto& [who, listed, maps_a_device] : tracked.processes) {
    // A context that only its mappings keep shows in no descriptor.
    if (maps_a_device && !after.openers.contains(who.pid)) unmetered.try_emplace({who.pid, who.device}, who);
    const auto was = before.held.find({who.device, who.pid});
    const auto is = after.held.find({who.device, who.pid});
    if (was == before.held.end() || is == after.held.end() || was->second != is->second) continue;
    for (const Resource resource : kListedResources) {
      const Count ours = is->second[resource];
      if (listed[resource] == ours || (listed[resource] < ours && after.with_devx.contains(who.device))) continue;
      report.mismatches.push_back({who.cgroup, who.pid, who.device, resource, ours, listed[resource]});
    }
  }
  report.unmetered.clear();
  for (auto& [key, each] : unmetered) report.unmetered.push_back(std::move(each));
  report.errors.insert(report.errors.end(), tracked.errors.begin(), tracked.errors.end());
}

// For a meter that no process can avoid, one that it lacks is a wrong count.
void count_as_missed(model::AuditReport& report) {
  for (const model::Unmetered& each : std::exchange(report.unmetered, {})) {
    report.mismatches.push_back({each.cgroup, each.pid, each.device, Resource::hca_handle, 0, 1});
  }
}

// Compares the cgroups that have had a context with their rdma.current, children first. A difference is
// reported only where the children's do not explain it.
class CgroupComparison {
 public:
  CgroupComparison(const GroupTree& tree, const DeviceList& devices, Meter& meter, const RdmaController& controller)
      : tree_(tree), devices_(devices.listed()), meter_(meter), controller_(controller), walk_(tree, tree.root()) {
    meter_.sample(tree.root());
  }

  // False at the end.
  bool step(std::vector<model::Mismatch>& mismatches) {
    const Group* group = walk_.next();
    const std::size_t depth = group == nullptr ? 0 : walk_.depth();
    while (path_.size() > depth) leave(mismatches);
    if (group == nullptr) return false;
    if (group->started && !group->gone && !group->is_run()) {
      path_.push_back({group->id, {}});
    } else {
      walk_.skip_children();
    }
    return true;
  }

 private:
  // The kernel's count less ours, by device and key.
  using Differences = std::map<std::pair<const Device*, Resource>, std::int64_t>;

  struct Level {
    std::uint64_t group;
    Differences below;
  };

  void leave(std::vector<model::Mismatch>& mismatches) {
    Level level = std::move(path_.back());
    path_.pop_back();
    const Group* group = tree_.by_id(level.group);
    if (group == nullptr) return;
    for (const Device* device : devices_) {
      for (const Resource key : policy::kBackstopResources) {
        std::int64_t difference = level.below[{device, key}];
        if (const auto mismatch = compare(*group, *device, key, difference)) {
          difference = static_cast<std::int64_t>(mismatch->kernel - mismatch->counted);
          mismatches.push_back(*mismatch);
        }
        if (!path_.empty()) path_.back().below[{device, key}] += difference;
      }
    }
  }

  // A busy job changes its count between our reading and the kernel's, but not the same way each time.
  std::optional<model::Mismatch> compare(const Group& group, const Device& device, Resource key, std::int64_t below) {
    constexpr int kReadings = 5;
    std::optional<std::int64_t> difference;
    for (int reading = 1;; ++reading) {
      const std::optional<Counts> ours = meter_.counts(group, device);
      const auto kernel = ours ? controller_.rdma_current(group)[device.name][key] : std::nullopt;
      if (!kernel) return std::nullopt;
      const model::Mismatch mismatch{group.path, {}, device.name, key, (*ours)[key].current, *kernel};
      const auto now = static_cast<std::int64_t>(mismatch.kernel - mismatch.counted);
      if (now == below || now == 0 || difference.value_or(now) != now) return std::nullopt;
      if (reading == kReadings) return mismatch;
      if (reading > 1) difference = now;  // the first is of a sample that may be some slices old
      meter_.sample(group);
    }
  }

  const GroupTree& tree_;
  std::vector<const Device*> devices_;
  Meter& meter_;
  const RdmaController& controller_;
  TreeWalk walk_;
  std::vector<Level> path_;
};

// Its stages, in order, each started by the answer to the one before.
class Audit : public std::enable_shared_from_this<Audit> {
 public:
  Audit(const host::Hierarchy& hierarchy, const GroupTree& tree, const DeviceList& devices, Meter& meter,
        const RdmaController& controller, Worker& worker, const Call& call)
      : hierarchy_(hierarchy),
        tree_(tree),
        devices_(devices),
        meter_(meter),
        controller_(controller),
        worker_(worker),
        call_(call),
        quick_(parameter<bool>(call, "quick").value_or(false)) {}

  void ask_meter() {
    meter_.audit(quick_, [self = shared_from_this()](model::AuditReport known) {
      self->report_ = std::move(known);
      // A quick look at the tracker could only find processes that the meter misses.
      self->quick_ && self->meter_.traits().meters_every_process ? self->compare_with_controller()
                                                                 : self->compare_with_tracker();
    });
  }

 private:
  void compare_with_tracker() {
    before_ = sum_by_opener(meter_.contexts(tree_.root()));
    std::vector<std::string> names;
    for (const Device* device : devices_.listed()) names.push_back(device->name);
    const auto self = shared_from_this();
    worker_.post([this, hierarchy = hierarchy_, names] { return ask_tracker(hierarchy, names, before_, quick_); },
                 [self](const TrackerAnswer& tracked) {
                   self->meter_.catch_up([self, tracked] {
                     const OurCounts after = sum_by_opener(self->meter_.contexts(self->tree_.root()));
                     compare_processes(tracked, self->before_, after, self->report_);
                     if (self->meter_.traits().meters_every_process) count_as_missed(self->report_);
                     self->compare_with_controller();
                   });
                 });
  }

  void compare_with_controller() {
    call_.in_steps(
        [self = shared_from_this(), comparison = CgroupComparison(tree_, devices_, meter_, controller_)]() mutable {
          if (comparison.step(self->report_.mismatches)) return true;
          self->call_.reply(self->report_);
          return false;
        });
  }

  const host::Hierarchy& hierarchy_;
  const GroupTree& tree_;
  const DeviceList& devices_;
  Meter& meter_;
  const RdmaController& controller_;
  Worker& worker_;
  Call call_;
  bool quick_;
  model::AuditReport report_;
  OurCounts before_;
};

}  // namespace

void audit(const host::Hierarchy& hierarchy, const GroupTree& tree, const DeviceList& devices, Meter& meter,
           const RdmaController& controller, Worker& worker, const Call& call) {
  std::make_shared<Audit>(hierarchy, tree, devices, meter, controller, worker, call)->ask_meter();
}

}  // namespace rdmacg::daemon
