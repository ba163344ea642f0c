// Which group a call is about, and which groups its caller may see.
#pragma once

#include "daemon/control/call.h"
#include "daemon/groups/group_tree.h"

namespace rdmacg::daemon {

// The "cgroup" parameter in its one spelling.
std::optional<std::string> cgroup_parameter(const Call& call);

class Viewer {
 public:
  // `own_path` are the ids of the caller's cgroup and its ancestors.
  Viewer(Peer peer, std::set<std::uint64_t> own_path) : peer_(peer), own_path_(std::move(own_path)) {}

  [[nodiscard]] bool sees(const Group& group) const {
    return peer_.is_admin() || group.users.contains(peer_.uid) || own_path_.contains(group.id);
  }
  [[nodiscard]] bool owns(const Group& group) const { return peer_.is_admin() || group.owner() == peer_.uid; }

 private:
  Peer peer_;
  std::set<std::uint64_t> own_path_;
};

class Targets {
 public:
  Targets(const host::Hierarchy& hierarchy, GroupTree& tree) : hierarchy_(hierarchy), tree_(tree) {}

  [[nodiscard]] Viewer viewer(const Peer& peer) const;

  // The live groups that "cgroup" or "job" names; none if neither is given. Throws a CallError.
  [[nodiscard]] std::vector<const Group*> live_groups(const Call& call) const;
  // Null if no cgroup has that path now.
  [[nodiscard]] const Group* find(const std::string& cgroup) const { return tree_.find(cgroup); }

  [[nodiscard]] CallError no_such_cgroup(const std::string& cgroup, std::string_view advice = "") const;

 private:
  const host::Hierarchy& hierarchy_;
  GroupTree& tree_;
};

}  // namespace rdmacg::daemon
