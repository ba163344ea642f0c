// sd-event, with owners for its sources and closures for its callbacks.
#pragma once

#include <systemd/sd-event.h>

#include <chrono>
#include <functional>
#include <memory>

namespace rdmacg::daemon {

using Clock = std::chrono::steady_clock;

// Lower runs first. A client that keeps the daemon busy sinks, so that it delays nobody else.
enum class Priority : std::int64_t { upkeep = -10, shim = 0, control = 5 };

// Its callback may destroy it, if that is the last thing the callback does.
class Source {
 public:
  using Callback = std::function<void()>;

  Source() = default;

  // These throw std::system_error if the kernel has no room for another.
  static Source on_io(int fd, std::uint32_t events, Callback callback);
  static Source on_signal(int signal, Callback callback);
  static Source timer(Callback callback);

  void set_events(std::uint32_t events) const;
  void set_priority(Priority priority, int sink_by = 0) const;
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

// The process's one loop. Returns when stop_loop has been called.
void run_loop();
void stop_loop();

}  // namespace rdmacg::daemon
