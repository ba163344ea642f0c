// Set and Unset. A limit that `set` makes is stored in one place: with its group, or with --save in a file.
#pragma once

#include "daemon/control/targets.h"
#include "daemon/upkeep/policy_keeper.h"

namespace rdmacg::daemon {

// With who made it.
void log_change(const Call& call, std::string_view what);

class Changes {
 public:
  Changes(const Targets& targets, const GroupTree& tree, const DeviceList& devices, Meter& meter, Upkeep& upkeep,
          PolicyKeeper& policy)
      : targets_(targets), tree_(tree), devices_(devices), meter_(meter), upkeep_(upkeep), policy_(policy) {}

  void set(const Call& call) const;
  void unset(const Call& call) const;

 private:
  // The "cgroup" parameter, or the paths of the jobs.
  [[nodiscard]] std::vector<std::string> paths_of_target(const Call& call) const;
  // They bind the group at once. A rescue reaches those below it later.
  void replace_overrides(const Group& group, std::vector<policy::Rule> overrides) const;
  void save(const Call& call, const policy::Rule& rule) const;

  const Targets& targets_;
  const GroupTree& tree_;
  const DeviceList& devices_;
  Meter& meter_;
  Upkeep& upkeep_;
  PolicyKeeper& policy_;
};

}  // namespace rdmacg::daemon
