#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <set>

#include "ledger/ledger.h"
#include "policy/matcher.h"
#include "policy/policy.h"
#include "policy/presets.h"

namespace rdmacg::daemon {

// A cgroup that the daemon follows, or the processes of one `rdmactl run --limit` below one.
struct Group {
  std::uint64_t id = 0;
  Group* parent = nullptr;
  std::string name;
  std::string path;
  bool is_run = false;
  bool made_by_root = true;  // as were all its ancestors
  bool root_only = true;     // only root can make cgroups in it
  // The cgroup has been removed. The group stays while contexts that were opened in it do.
  bool gone = false;
  std::vector<std::unique_ptr<Group>> children;
  std::map<std::string, Group*> by_name;  // the children that are not gone; see key_for

  policy::Matcher::State matches;
  std::vector<policy::Rule> overrides;  // from `set`, or a run's --limit
  bool counts_cpus = false;             // a limit depends on the cpuset
  std::string_view preset;
  policy::JobName job;  // only in the job's own group

  std::map<std::string, ledger::Budget> budgets;  // by device
  std::size_t contexts = 0;                       // open here and below
  std::set<uid_t> users;                          // who has opened one here or below
  std::string started;                            // when the first one was
  bool used_directly = false;
  std::uint64_t last_used = 0;  // of a run, to forget the oldest first

  std::map<std::string, std::string> backstop;  // the keys of rdma.max that are ours, by device
  std::string backstop_problem;
  int watch = -1;
  std::size_t saved_hash = 0;  // of its last record in the state log

  Group() = default;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  // Budgets point at their parents'.
  ~Group() { children.clear(); }

  // No cgroup's name has a slash, so a run cannot collide with one.
  static std::string key_for(const std::string& name, bool is_run) { return is_run ? "/" + name : name; }

  // The job that it is or is part of, or null.
  [[nodiscard]] const Group* job_group() const {
    return !job.empty() ? this : parent == nullptr ? nullptr : parent->job_group();
  }

  [[nodiscard]] bool is_within(const Group& other) const {
    return this == &other || (parent != nullptr && parent->is_within(other));
  }

  // Root's helpers inside a user's job do not make it root's. Empty if several users share it.
  [[nodiscard]] std::optional<uid_t> owner() const {
    if (users.empty() || users.size() - users.count(0) > 1) return std::nullopt;
    return *users.rbegin();
  }

  // Parents first.
  template <typename Visit>
  void for_each(const Visit& visit) {
    visit(*this);
    for (const auto& child : children) child->for_each(visit);
  }
};

}  // namespace rdmacg::daemon
