#pragma once

#include <sys/types.h>

#include <memory>
#include <set>

#include "base/clock.h"
#include "model/event.h"
#include "model/group_report.h"
#include "policy/matcher.h"
#include "policy/policy.h"

namespace rdmacg::daemon {

// What a meter saw of a cgroup until it was removed, whether or not a daemon was running.
struct Ending {
  struct Figures {
    std::optional<Count> limit;
    std::optional<Count> effective_limit;
    std::optional<Count> observed_limit;
    double held_seconds = 0;
    WallTime peak_time;
  };

  WallTime since;  // when the meter began to count for it
  WallTime time;
  std::map<std::uint32_t, PerResource<Figures>> devices;  // by id
};

// A cgroup that the daemon follows, or the processes of one `rdmactl run` below one. Only the GroupTree
// writes it. A meter keeps what it knows of a group itself, under its id.
struct Group {
  // Runs sort first, and cannot collide with a cgroup. The id tells a removed cgroup from a new one of its name.
  using Key = std::tuple<bool, std::string_view, std::uint64_t>;

  struct ByKey {
    using is_transparent = void;
    static Key key_of(const Key& key) { return key; }
    static Key key_of(const std::unique_ptr<Group>& group) { return group->key(); }
    bool operator()(const auto& a, const auto& b) const { return key_of(a) < key_of(b); }
  };

  // The id is the cgroup's, unless an older group has that: cgroup v1 can rename a cgroup.
  std::uint64_t id = 0;
  std::uint64_t cgroup_id = 0;
  Group* parent = nullptr;
  std::set<std::unique_ptr<Group>, ByKey> children;
  std::string name;
  std::string path;
  model::GroupKind kind = model::GroupKind::cgroup;
  std::string_view preset;
  model::JobName job;        // only in the job's own group
  bool made_by_root = true;  // as were all its ancestors
  bool root_only = true;     // only root can make cgroups in it
  bool gone = false;         // the cgroup has been removed; the group stays until its last context closes

  std::vector<policy::Rule> overrides;  // from `set`, or a run's --limit
  model::JobFacts facts;                // its own

  std::size_t contexts = 0;         // open here and below
  std::set<uid_t> users;            // who has opened one here or below
  std::optional<WallTime> started;  // when the first one was
  std::optional<Count> first_cpus;  // at that time, if the history may keep it
  bool used_directly = false;
  std::shared_ptr<const Ending> ending;
  std::optional<WallTime> ended;  // as its record has it

  bool is_saved = false;  // in the state log
  // Worked out when first needed.
  mutable policy::Matcher::State matches;
  mutable std::uint32_t matched_under = 0;  // the rulebook's number
  mutable std::optional<Count> cpus;

  [[nodiscard]] bool is_run() const { return kind == model::GroupKind::run; }
  [[nodiscard]] Key key() const { return {!is_run(), name, id}; }

  // The job that it is or is part of, or null.
  [[nodiscard]] const Group* job_group() const {
    return kind == model::GroupKind::job ? this : parent == nullptr ? nullptr : parent->job_group();
  }
  [[nodiscard]] model::JobName job_name() const { return job_group() == nullptr ? model::JobName{} : job_group()->job; }

  // The outermost container that it is or is part of, or null.
  [[nodiscard]] const Group* container() const {
    const Group* outer = parent == nullptr ? nullptr : parent->container();
    return outer == nullptr && preset == "@container" ? this : outer;
  }

  // The outermost job, container or user's slice that it is part of, or else the innermost cgroup that root made.
  [[nodiscard]] const Group& workload() const {
    const Group* found = this;
    while (found->is_run() || !found->made_by_root) found = found->parent;
    for (const Group* each = found; each != nullptr; each = each->parent) {
      if (!each->preset.empty()) found = each;
    }
    return *found;
  }

  // The outermost job or container that it is or is part of, or null. That has the part of a guarantee for all in it.
  [[nodiscard]] const Group* part_holder() const {
    const Group* outer = parent == nullptr ? nullptr : parent->part_holder();
    return outer == nullptr && !preset.empty() && preset != "@user" ? this : outer;
  }
  [[nodiscard]] bool is_rescued() const {
    return std::ranges::any_of(overrides, policy::is_rescue) || (parent != nullptr && parent->is_rescued());
  }

  // With those of its ancestors.
  [[nodiscard]] model::Labels labels() const {
    model::Labels all;
    for (const Group* each = this; each != nullptr; each = each->parent)
      all.insert(each->facts.labels.begin(), each->facts.labels.end());
    return all;
  }

  [[nodiscard]] bool is_within(const Group& other) const {
    return this == &other || (parent != nullptr && parent->is_within(other));
  }

  // Root's helpers inside a user's job do not make it root's. Empty if several users share it.
  [[nodiscard]] std::optional<uid_t> owner() const {
    if (users.empty() || users.size() - users.count(0) > 1) return std::nullopt;
    return *users.rbegin();
  }
};

}  // namespace rdmacg::daemon
