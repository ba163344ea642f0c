#include "daemon/control/status.h"

#include <algorithm>

#include "daemon/control/describe.h"
#include "daemon/groups/tree_walk.h"
#include "daemon/meters/pools.h"

namespace rdmacg::daemon {
namespace {

constexpr std::size_t kGroupsInPage = 64;

// The part of a status report from one group down. A group is listed if one below it is, and with every
// device that one below it is. So all are chosen before the first is written.
class SubtreeReport {
 public:
  // With `always`, the top is listed even if it has no limit and no use.
  SubtreeReport(const GroupTree& tree, std::vector<const Device*> devices, Meter& meter,
                const RdmaController& controller, Viewer viewer, const Group& top, bool always,
                std::shared_ptr<const std::vector<Pools>> pools)
      : tree_(tree),
        devices_(std::move(devices)),
        pools_(std::move(pools)),
        meter_(meter),
        controller_(controller),
        viewer_(std::move(viewer)),
        always_(always),
        walk_(tree, top),
        effective_(1) {
    for (const Device* device : devices_) effective_[0].push_back(limits_above(top, tree, *device));
    for (const Group* each = top.parent; each != nullptr; each = each->parent) {
      RdmaValues rdma_max = controller_.rdma_max(*each);
      for (std::size_t device = 0; device < devices_.size(); ++device) {
        for (const Resource key : policy::kBackstopResources) {
          effective_[0][device][key] = tighter(effective_[0][device][key], rdma_max[devices_[device]->name][key]);
        }
      }
    }
  }

  // False when all have been looked at.
  bool choose_next() {
    const Group* group = walk_.next();
    if (group == nullptr) return false;
    const bool forced = always_ && walk_.depth() == 0;
    if (group->gone || !viewer_.sees(*group) || (group->is_run() && group->contexts == 0 && !forced)) {
      walk_.skip_children();
      return true;
    }
    path_.resize(walk_.depth());
    path_.push_back(entries_.size());
    entries_.push_back({group->id, walk_.depth(), limits_.size(), false});
    shown_.resize(entries_.size() * devices_.size());
    choose(*group, forced);
    return true;
  }

  [[nodiscard]] bool is_at_end() const { return next_ == entries_.size(); }

  // Empty if the next group is not listed. `timelines` is null unless they are wanted.
  std::optional<model::GroupReport> next_report(bool brief, const Timelines* timelines) {
    const std::size_t index = next_++;
    const Entry& entry = entries_[index];
    const Group* group = entry.listed ? tree_.by_id(entry.group) : nullptr;
    if (group == nullptr) return std::nullopt;
    model::GroupReport report = describe_group(*group, tree_.rules_of(*group));
    viewer_.owns(*group) ? void(report.connections = meter_.connections(*group)) : report.uid.reset();
    if (timelines != nullptr && is_recorded(*group, tree_.rules_of(*group))) {
      report.timeline = timelines->of(*group).value_or(model::Timeline());
    }
    std::vector<EffectiveLimits>& effective = inherit(entry.depth);
    std::size_t at = entry.first_limit;
    const std::size_t end = is_at_end() ? limits_.size() : entries_[next_].first_limit;
    for (std::size_t device = 0; device < devices_.size(); ++device) {
      std::array<OwnLimits, 3> own;
      const auto& [enforced, observed, in_kernel] = own;
      for (; at < end && limits_[at].device == device; ++at) {
        const OwnLimit& limit = limits_[at];
        own.at(static_cast<std::size_t>(limit.kind))[limit.resource] = &limit;
        if (limit.kind != LimitKind::observed) tighten(effective[device], limit);
      }
      if (!shown_[index * devices_.size() + device]) continue;
      const std::optional<Counts> counts = meter_.counts(*group, *devices_[device]);
      if (counts && report.timeline) add_samples(*report.timeline, *group, *devices_[device], *counts, wall_time());
      const bool has_parts = group->part_holder() == group && devices_[device]->has_guarantee() && (counts || !brief);
      const auto rooms = has_parts ? rooms_of(*group, *devices_[device], meter_, tree_, (*pools_)[device])
                                   : PerResource<std::optional<Count>>();
      for (const Resource resource : kResources) {
        if (brief && !counts && std::ranges::none_of(own, [&](const OwnLimits& each) { return each[resource]; }))
          continue;
        model::Usage usage = counts ? (*counts)[resource] : model::Usage{.created = 0};
        usage.kernel_limit = value_of(in_kernel[resource]);
        usage.limit = value_of(enforced[resource]);
        usage.observed_limit = value_of(observed[resource]);
        usage.effective_limit = effective[device][resource];
        if (has_parts && (*pools_)[device].of(resource)) {
          usage.guarantee = (*pools_)[device].part_of(*group, resource);
          usage.room = rooms[resource];
        }
        if (!brief || !usage.is_blank()) report.devices[devices_[device]->name][resource] = usage;
      }
    }
    return report;
  }

 private:
  struct Entry {
    std::uint64_t group;
    std::size_t depth;
    std::size_t first_limit;  // in limits_
    bool listed;
  };

  enum class LimitKind : std::uint8_t { enforced, observed, rdma_max };

  // A group's own limit, kept from choosing to writing.
  struct OwnLimit {
    Count value;
    std::uint32_t device;
    Resource resource;
    LimitKind kind;
  };

  using OwnLimits = PerResource<const OwnLimit*>;

  static std::optional<Count> value_of(const OwnLimit* limit) {
    return limit == nullptr ? std::nullopt : std::optional(limit->value);
  }

  static void tighten(EffectiveLimits& effective, const OwnLimit& limit) {
    effective[limit.resource] = tighter(effective[limit.resource], limit.value);
  }

  // The effective limits of a group at that depth, at first a copy of its parent's.
  std::vector<EffectiveLimits>& inherit(std::size_t depth) {
    effective_.resize(std::max(effective_.size(), depth + 2));
    return effective_[depth + 1] = effective_[depth];
  }

  void choose(const Group& group, bool forced) {
    const GroupRules rules = tree_.rules_of(group);
    std::vector<EffectiveLimits>& effective = inherit(walk_.depth());
    const RdmaValues rdma_max = controller_.rdma_max(group);
    std::vector<std::size_t> shown;
    for (std::uint32_t device = 0; device < devices_.size(); ++device) {
      const bool used = meter_.counts(group, *devices_[device]).has_value();
      if (!used && !devices_[device]->listed) continue;
      const std::size_t limits_before = limits_.size();
      const ResolvedLimits own = binding_limits(rules, *devices_[device]);
      const auto in_kernel = rdma_max.find(devices_[device]->name);
      for (const Resource resource : kResources) {
        if (const auto limit = in_kernel == rdma_max.end() ? std::nullopt : in_kernel->second[resource])
          tighten(effective[device], limits_.emplace_back(OwnLimit{*limit, device, resource, LimitKind::rdma_max}));
        if (const auto& limit = own.enforced[resource])
          tighten(effective[device],
                  limits_.emplace_back(OwnLimit{limit->value, device, resource, LimitKind::enforced}));
        if (const auto& limit = own.observed[resource])
          limits_.push_back({limit->value, device, resource, LimitKind::observed});
      }
      const bool has_parts = group.part_holder() == &group && devices_[device]->has_guarantee();
      if (used || has_parts || limits_.size() != limits_before || effective[device] != EffectiveLimits{})
        shown.push_back(device);
    }
    for (const std::size_t device : shown) shown_[path_.back() * devices_.size() + device] = true;
    if (!forced && !group.started && group.facts.labels.empty() && limits_.size() == entries_.back().first_limit)
      return;
    for (const std::size_t index : path_) {
      entries_[index].listed = true;
      for (const std::size_t device : shown) shown_[index * devices_.size() + device] = true;
    }
  }

  const GroupTree& tree_;
  std::vector<const Device*> devices_;
  std::shared_ptr<const std::vector<Pools>> pools_;  // of each
  const Meter& meter_;
  const RdmaController& controller_;
  Viewer viewer_;
  bool always_;
  TreeWalk walk_;
  std::vector<std::vector<EffectiveLimits>> effective_;  // by depth plus one, then by device
  std::vector<std::size_t> path_;                        // the entries from the top to the latest
  std::deque<Entry> entries_;
  std::deque<OwnLimit> limits_;
  std::vector<bool> shown_;  // by entry, then by device
  std::size_t next_ = 0;
};

// A device that has gone comes first, so that a present one which has taken its name replaces it.
std::vector<const Device*> devices_to_report(const DeviceList& devices) {
  std::vector<const Device*> all;
  for (const Device& device : devices.all()) all.push_back(&device);
  std::ranges::stable_sort(all, {}, &Device::listed);
  return all;
}

std::vector<model::DeviceReport> table_sizes(const DeviceList& devices) {
  std::vector<model::DeviceReport> reports;
  for (const Device* device : devices.listed()) reports.push_back({device->name, device->table_sizes()});
  return reports;
}

}  // namespace

void status(const Targets& targets, const GroupTree& tree, const DeviceList& devices, Meter& meter,
            const RdmaController& controller, const Timelines& timelines, const Call& call) {
  const Timelines* wanted = parameter<bool>(call, "timeline").value_or(false) ? &timelines : nullptr;
  const std::vector<const Group*> named = targets.live_groups(call);
  const auto run = parameter<std::string>(call, "run");
  const bool brief = parameter<bool>(call, "brief").value_or(false);
  const Viewer viewer = targets.viewer(call.peer);
  const auto parts = std::make_shared<std::deque<SubtreeReport>>();
  const bool has_guarantee = tree.rulebook()->has_guarantee();
  if (has_guarantee) meter.sample(tree.root());
  const auto pools = std::make_shared<std::vector<Pools>>();
  for (const Device* device : devices_to_report(devices)) pools->emplace_back(meter, tree, *device);
  for (const Group* top : run ? tree.find_runs(*run) : named.empty() ? std::vector{&tree.root()} : named) {
    if (!has_guarantee || top->is_run()) meter.sample(*top);
    parts->emplace_back(tree, devices_to_report(devices), meter, controller, viewer, *top, run || !named.empty(),
                        pools);
  }
  call.in_steps([parts, &tree, &devices, &meter, brief, wanted, in_pages = call.more,
                 list = ListReply(call, "cgroups")]() mutable {
    const auto rest = [&](const Json& sizes) {
      Json members = metering_of(meter, tree);
      members["devices"] = sizes;
      return members;
    };
    if (parts->empty()) {
      list.end(rest(table_sizes(devices)));
      return false;
    }
    SubtreeReport& part = parts->front();
    if (part.choose_next()) return true;
    if (part.is_at_end()) {
      parts->pop_front();
    } else if (const auto report = part.next_report(brief, wanted)) {
      if (in_pages && list.size() == kGroupsInPage) list.end_page(rest(Json::array()));
      list.add_text(model::json_text(*report));
    }
    return true;
  });
}

void list_processes(const Targets& targets, const GroupTree& tree, const Meter& meter, const Call& call) {
  const std::vector<const Group*> named = targets.live_groups(call);
  // By process and group. Groups may go before they are written, so their ids are kept and not the pointers.
  const auto processes = std::make_shared<std::multimap<std::pair<pid_t, std::uint64_t>, ContextUse>>();
  for (ContextUse& context : meter.contexts(named.size() == 1 ? *named.front() : tree.root())) {
    if (named.size() > 1 && std::ranges::count(named, context.group->job_group()) == 0) continue;
    if (!call.peer.is_admin() && context.uid != call.peer.uid) continue;
    processes->emplace(std::pair(context.holder, context.group->id), std::move(context));
  }
  call.in_steps([processes, &tree, list = ListReply(call, "processes")]() mutable {
    if (processes->empty()) {
      list.end();
      return false;
    }
    const auto [first, end] = processes->equal_range(processes->begin()->first);
    if (const Group* group = tree.by_id(first->first.second)) {
      model::ProcessReport report{first->first.first, first->second.uid, first->second.command, group->path,
                                  group->job_name()};
      for (auto each = first; each != end; ++each) {
        PerResource<Count>& held = report.devices[each->second.device->name];
        for (const Resource resource : kResources) held[resource] += each->second.held[resource];
      }
      list.add(report);
    }
    processes->erase(first, end);
    return true;
  });
}

}  // namespace rdmacg::daemon
