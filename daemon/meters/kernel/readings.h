// Reads the groups' counts from the meter's counters.
#pragma once

#include "daemon/groups/reports.h"
#include "daemon/meters/kernel/counter_map.h"

namespace rdmacg::daemon {

// What the meter has counted for a group, and no longer keeps.
struct LeftCounts {
  const Group* group;
  const Device* device;
  Counts counts;
};

// The counts of two parts of a life.
Counts joined(Counts counts, const Counts& more);

class Readings {
 public:
  using IsMeant = std::function<bool(std::uint64_t device)>;

  Readings(const Loaded& loaded, const CounterMap& counters) : loaded_(loaded), counters_(counters) {}

  // The programs count the totals of a life at the leaves alone. This adds them up, here and below. If the programs
  // saw the cgroup's end, it tells the tree.
  void sample(const Group& top);
  [[nodiscard]] std::optional<Counts> counts(const Group& group, const Device& device) const;

  // Moves the counts out of the counters on the devices that are meant. What is still held is left out of `created`,
  // since the next meter counts that when it finds it.
  std::vector<LeftCounts> take(const Group& root, const IsMeant& is_meant);
  // The two halves of that.
  std::vector<LeftCounts> read(const Group& root, const IsMeant& is_meant);
  void clear(const IsMeant& is_meant) const;

 private:
  struct Totals {
    PerResource<Count> created;
    PerResource<Count> held_at_end;
    PerResource<Count> held_ticks;  // modulo 2^64
    __u64 first_opened = ~__u64{0};
  };

  Totals add_up(std::uint32_t slot);
  void note_ending(const Group& group) const;
  [[nodiscard]] Counts counts_at(std::uint32_t slot) const;

  const Loaded& loaded_;
  const CounterMap& counters_;
  std::unordered_map<std::uint32_t, Totals> totals_;  // by slot, as last sampled
};

}  // namespace rdmacg::daemon
