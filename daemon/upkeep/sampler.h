// Samples the groups' use for their timelines.
//
// It samples after turns that the loop takes anyway. It wakes the daemon itself only while a context is open: each
// second or so while counts change, and ever more rarely, up to once a minute, while they do not.
#pragma once

#include "daemon/devices/device_list.h"
#include "daemon/devices/table_watch.h"
#include "daemon/groups/timelines.h"
#include "daemon/groups/tree_walk.h"
#include "daemon/meters/meter.h"

namespace rdmacg::daemon {

class Sampler {
 public:
  Sampler(const GroupTree& tree, const DeviceList& devices, Meter& meter, Timelines& timelines, TableWatch& tables);
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  ~Sampler();

 private:
  // One sample of every group, taken in slices.
  struct Round {
    TreeWalk walk;
    std::set<std::uint64_t> open;                   // the groups that had a context
    Clock::duration step = Clock::duration::max();  // the least that one of those wants until the next
    bool has_changes = false;
    Clock::duration cost{};
  };

  void after_turn();
  void work();
  void sample(const Group& group, Round& round);
  void end_round(Round round);

  const GroupTree& tree_;
  const DeviceList& devices_;
  Meter& meter_;
  Timelines& timelines_;
  TableWatch& tables_;
  std::optional<Round> round_;
  std::set<std::uint64_t> open_;  // in the last round
  std::size_t contexts_ = 0;      // at its end
  Clock::time_point not_before_;
  Clock::time_point next_save_;
  Source timer_;
  Source task_;
  AfterEachTurn after_each_turn_;
};

}  // namespace rdmacg::daemon
