// Callbacks that wait for some work to end, but not for longer than a user could make it last.
#pragma once

#include <utility>
#include <vector>

#include "daemon/io/event_loop.h"

namespace rdmacg::daemon {

class Waiters {
 public:
  explicit Waiters(Clock::duration patience) : patience_(patience) {}
  Waiters(const Waiters&) = delete;
  Waiters& operator=(const Waiters&) = delete;

  void add(Source::Callback callback) {
    callbacks_.push_back(std::move(callback));
    timer_.fire_within(patience_);
  }

  void release() {
    if (callbacks_.empty()) return;
    timer_.set_enabled(false);
    for (const Source::Callback& callback : std::exchange(callbacks_, {})) callback();
  }

 private:
  Clock::duration patience_;
  std::vector<Source::Callback> callbacks_;
  Source timer_ = Source::timer([this] { release(); });
};

}  // namespace rdmacg::daemon
