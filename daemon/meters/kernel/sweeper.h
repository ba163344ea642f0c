// Frees the reports and the counters that the daemon has done with, once what it made of them is on disk.
#pragma once

#include "daemon/meters/kernel/failures.h"

namespace rdmacg::daemon {

class Sweeper {
 public:
  Sweeper(const Loaded& loaded, CounterMap& counters, KernelFailures& failures, Recorder& recorder);

  // Call when there may be more of either.
  void plan();

 private:
  // What had been done with when the wait for the disk began.
  struct Round {
    KernelFailures::Taken reports;
    std::uint64_t departures;
    Clock::time_point began;
  };

  void on_timer();
  void finish();
  [[nodiscard]] bool is_crowded() const;

  const Loaded& loaded_;
  CounterMap& counters_;
  KernelFailures& failures_;
  Recorder& recorder_;
  std::shared_ptr<Round> round_;
  std::uint64_t swept_departures_ = 0;
  std::size_t lasting_reports_ = 0;  // the last round could not free them, since they go on repeating
  Source timer_;
};

}  // namespace rdmacg::daemon
