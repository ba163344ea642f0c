// Carries changes of cgroups, devices and rules to the meter, and the groups that have ended to the history.
// It works in slices, so that however many cgroups there are, a job's request waits for only one slice.
#pragma once

#include "daemon/devices/device_list.h"
#include "daemon/groups/discovery.h"
#include "daemon/groups/timelines.h"
#include "daemon/meters/meter.h"
#include "daemon/store/history.h"

namespace rdmacg::daemon {

class Upkeep {
 public:
  // `changes_fd` is readable when the source may have a change.
  Upkeep(CgroupSource& cgroups, int changes_fd, DeviceList& devices, GroupTree& tree, Meter& meter,
         Timelines& timelines, store::History& history);
  Upkeep(const Upkeep&) = delete;
  Upkeep& operator=(const Upkeep&) = delete;
  // Records the groups that have ended.
  ~Upkeep();

  // Calls back once groups and counts include everything that happened before this call. Users can
  // make work without end, so each of its stages waits two seconds at most.
  void catch_up(Source::Callback done);

  [[nodiscard]] const Rulebook& rulebook() const { return *tree_.rulebook(); }
  // Calls back once the new limits bind every group that is known.
  void apply_rulebook(std::shared_ptr<const Rulebook> rulebook, Source::Callback done);
  // Works out the limits of one group and those below it again.
  void apply_below(const Group& top);
  // Calls back once those bind, and those of the groups that have been labelled.
  void when_applied(Source::Callback done);
  // Whether every group has been given the limits of the rules and devices as they are now.
  [[nodiscard]] bool is_settled() const {
    return devices_version_ == devices_.version() && discovery_.has_revisited_all();
  }
  // They bind the group itself when this returns.
  void apply_overrides(const Group& group, std::vector<policy::Rule> overrides);

 private:
  void look_for_work();
  void work();
  bool step();
  bool finish_one();

  CgroupSource& cgroups_;
  DeviceList& devices_;
  GroupTree& tree_;
  Meter& meter_;
  Timelines& timelines_;
  store::History& history_;
  Discovery discovery_;
  std::uint64_t devices_version_;
  WallTime began_ = wall_time();
  bool is_held_up_ = false;  // ended groups must wait: the history is busy, or the meter lacks some of their counts
  std::vector<Source::Callback> awaiting_rules_;
  Waiters awaiting_idle_{std::chrono::seconds(2)};
  Source changes_;
  Source task_;
  Source resume_;
  AfterEachTurn after_each_turn_;
};

}  // namespace rdmacg::daemon
