// Keeps the tree in step with the kernel's cgroups, in steps that each take a few system calls.
#pragma once

#include "daemon/groups/tree_walk.h"

namespace rdmacg::daemon {

class Discovery {
 public:
  // Cgroups that users made are found before their first verb only while the tree is smaller than this.
  static constexpr std::size_t kMaxUserGroups = 16384;

  Discovery(CgroupSource& cgroups, GroupTree& tree) : cgroups_(cgroups), tree_(tree) {}

  enum class Depth {
    in_use,   // only the groups that have had a context
    limits,   // the rules, a device or a cpuset changed
    cgroups,  // also look for cgroups that have come or gone unseen, or that only new rules match
  };

  // step() will return each group from `top` down.
  void revisit(const Group& top, Depth depth);
  // Whether every group of every revisit() has been returned.
  [[nodiscard]] bool has_revisited_all() const { return revisits_.empty(); }

  struct Step {
    bool worked = false;             // false if there was nothing to do
    const Group* changed = nullptr;  // a group that is new, or whose limits may have changed
    bool is_first_pass = false;      // of a revisit of those in use, which a full one follows
  };
  Step step();

 private:
  struct Revisit {
    TreeWalk walk;
    Depth depth;
  };
  struct Scan {
    std::uint64_t group;
    CgroupSource::Listing listing;  // opened when its turn comes
  };

  const Group* continue_revisit();
  void continue_scan();
  void handle(const CgroupChange& change);
  void watch_and_scan(const Group& group);
  void discover(const Group& parent, const std::string& name);

  CgroupSource& cgroups_;
  GroupTree& tree_;
  std::deque<Revisit> revisits_;
  std::deque<Scan> scans_;
};

}  // namespace rdmacg::daemon
