// sd-event, with owners for its sources and closures for its callbacks.
#pragma once

#include <systemd/sd-event.h>

#include <chrono>
#include <functional>
#include <memory>

namespace rdmacg::daemon {

using Clock = std::chrono::steady_clock;

// A share of the loop. Work that grows with the node is cut into slices, and other sources run between them.
class Slice {
 public:
  [[nodiscard]] bool is_over() const { return Clock::now() >= end_; }

 private:
  Clock::time_point end_ = Clock::now() + std::chrono::microseconds(500);
};

// Sources that are ready take turns. Its callback may destroy it, if that is the last thing the callback does.
class Source {
 public:
  using Callback = std::function<void()>;

  Source() = default;

  // These throw std::system_error if the kernel has no room for another.
  static Source on_io(int fd, std::uint32_t events, Callback callback);
  static Source on_signal(int signal, Callback callback);
  static Source timer(Callback callback);
  // Is always ready while it is enabled, which at first it is not.
  static Source task(Callback callback);

  void set_enabled(bool enabled) const;

  // Leaves a timer alone that is due sooner.
  void fire_within(Clock::duration delay) const;

 private:
  struct State;
  struct Delete {
    void operator()(State* state) const;
  };

  explicit Source(Callback callback);

  std::unique_ptr<State, Delete> state_;
};

// Calls back after each turn of any source, for as long as it lives.
class AfterEachTurn {
 public:
  explicit AfterEachTurn(Source::Callback callback);
  AfterEachTurn(const AfterEachTurn&) = delete;
  AfterEachTurn& operator=(const AfterEachTurn&) = delete;
  ~AfterEachTurn();

 private:
  Source::Callback callback_;
};

// The process's one loop. Returns when stop_loop has been called.
void run_loop();
void stop_loop();

}  // namespace rdmacg::daemon
