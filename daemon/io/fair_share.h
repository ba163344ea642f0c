// How much of the daemon one client or user has had lately. The caller supplies the time.
#pragma once

#include <algorithm>

#include "daemon/io/event_loop.h"

namespace rdmacg::daemon {

// Whether more than `limit` things have happened in a tenth of a second, this one or the last.
class RateMeter {
 public:
  bool count_and_check(Clock::time_point now, std::size_t limit) {
    if (now - window_ > std::chrono::milliseconds(100)) {
      before_ = now - window_ > std::chrono::seconds(1) ? 0 : count_;
      count_ = 0;
      window_ = now;
    }
    return std::max(++count_, before_) > limit;
  }

 private:
  Clock::time_point window_;
  std::size_t count_ = 0;
  std::size_t before_ = 0;
};

// A tenth of the daemon's time, of which some can be saved up for a burst such as the start of a job.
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
