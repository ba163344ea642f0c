// The groups, kept in step with the kernel's cgroups, and their budgets, kept in step with the rules.
#pragma once

#include <unordered_map>

#include "daemon/core/rulebook.h"
#include "policy/run_chain.h"

namespace rdmacg::daemon {

class GroupTree {
 public:
  // A process further down is charged to its ancestor at this depth.
  static constexpr std::size_t kMaxDepth = 64;
  // Cgroups that users made are found before their first verb only up to this many groups.
  static constexpr std::size_t kMaxDiscovered = 16384;
  // Runs that have ended are kept for their report, about this many in each cgroup.
  static constexpr std::size_t kMaxIdleRuns = 64;

  struct Hooks {
    std::function<void(Group&)> settings_changed;  // or it is new, or its surroundings changed
    std::function<void(Group&)> finished;          // it is about to be destroyed
  };

  GroupTree(const host::Hierarchy& hierarchy, const Rulebook& rulebook);

  void set_hooks(Hooks hooks) { hooks_ = std::move(hooks); }

  [[nodiscard]] Group& root() { return root_; }
  [[nodiscard]] Group* by_id(std::uint64_t id) const;

  // Null if there is no such cgroup now.
  Group* find(std::string_view path);
  // The cgroup, or its nearest ancestor that still exists.
  Group& nearest(std::string_view path);
  Group* find_job(std::string_view wanted);
  // Makes the groups of a run chain, and returns the innermost.
  Group& enter_runs(Group& cgroup, std::string_view chain);
  // For a group from the state log. rescan() finds out whether its cgroup is still there.
  Group& restore(Group& parent, std::uint64_t id, const std::string& name, bool is_run, bool gone);

  ledger::Budget& budget(Group& group, const std::string& device);

  // Brings every budget's current use and peaks up to date.
  void sample();

  // After a change to the rules: the new limits bind here and below when this returns.
  void apply_rules(Group& top);
  // The same for the limits on its path that depend on a cpuset.
  void recount_cpus(Group& group);
  void learn_job_number(Group& group) const;

  // Readable when sync() has something to do.
  [[nodiscard]] int fd() const { return inotify_.get(); }
  void sync();
  void rescan();

  void retire(Group& group);
  // Destroys retired groups that have no contexts left. Nothing else destroys a group.
  void collect();

 private:
  Group& add(Group& parent, std::uint64_t id, const std::string& name, bool is_run);
  Group* follow(Group& parent, const std::string& name);
  void discover(Group& parent, const std::string& name);
  void scan(Group& group);
  void watch(Group& group);
  void on_change(Group& group, std::uint32_t mask, const std::string& name);
  void apply_limits(Group& group, bool& sampled);
  void forget_old_runs(Group& cgroup);

  const host::Hierarchy& hierarchy_;
  const Rulebook& rulebook_;
  Hooks hooks_;
  Fd inotify_;
  Group root_;
  std::unordered_map<std::uint64_t, Group*> by_id_;
  std::unordered_map<int, Group*> by_watch_;
  std::vector<std::uint64_t> retired_;
  std::uint64_t last_run_id_ = std::uint64_t{1} << 62;  // far from the kernel's ids
};

}  // namespace rdmacg::daemon
