// How much of the daemon one user has had lately. The caller supplies the time.
#pragma once

#include <algorithm>

#include "daemon/io/event_loop.h"

namespace rdmacg::daemon {

// Each user may use 10% of the daemon's CPU time, with bursts of 2 s, as when a large job starts.
class TimeShare {
 public:
  static constexpr int kParts = 10;
  static constexpr Clock::duration kBurst = std::chrono::seconds(2);

  // Debt beyond `longest_pause` is forgiven.
  void spend(Clock::time_point now, Clock::duration cost, Clock::duration longest_pause) {
    paid_until_ = std::min(std::max(paid_until_, now - kBurst * kParts) + cost * kParts, now + longest_pause);
  }

  // Zero while there is time left.
  [[nodiscard]] Clock::duration pause(Clock::time_point now) const { return std::max(paid_until_, now) - now; }

 private:
  Clock::time_point paid_until_ = Clock::time_point::min();
};

}  // namespace rdmacg::daemon
