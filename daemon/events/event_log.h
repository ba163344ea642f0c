// The events that are open for repeats. Repeats of a failure are one event with an exact count.
#pragma once

#include <functional>
#include <map>

#include "daemon/events/failure.h"

namespace rdmacg::daemon {

class EventLog {
 public:
  struct Outlets {
    // Gets each event when it is new or its count has risen. `count` is its total.
    std::function<void(const model::Event&)> store;
    // Gets a new event at once and its repeats at growing intervals. `count` is the occurrences since the last call.
    std::function<void(const model::Event&)> announce;
    // Gets an earlier daemon's event, which that may not have stored.
    std::function<void(const model::Event&)> replay;
  };

  EventLog(std::function<WallTime()> clock, Outlets outlets) : clock_(std::move(clock)), outlets_(std::move(outlets)) {}

  // Counts the failure if it repeats an open event. If not, add() it. One without a breach is diagnosed first.
  bool add_repeat(const Failure& failure, const std::string& finding = "");
  void add(const Failure& failure, model::Event event);

  // Brings the stored counts up to date.
  void store_all();
  // And the announced ones: of a process that has closed a context, or of all.
  void announce(uid_t uid, pid_t pid);
  void announce_all();

  // Announces the repeats that are due and closes quiet events. Returns when to call it again, if at all.
  std::optional<std::chrono::microseconds> tick();

 private:
  // What makes two failures the same event: user, process, group, device, resource, cause, finding, and the limit or
  // the verb and errno.
  using Key = std::tuple<uid_t, pid_t, std::uint64_t, std::uint32_t, Resource, model::Cause, std::string, Count>;

  struct Open {
    model::Event event;
    Count stored = 0;
    Count announced = 0;
    WallTime due;
    std::chrono::microseconds interval{};
  };

  [[nodiscard]] Key key_of(const Failure& failure, const std::string& finding) const;
  void store(Open& open) const;
  void announce(Open& open) const;

  std::function<WallTime()> clock_;
  Outlets outlets_;
  std::map<Key, Open> open_;
  std::map<uid_t, std::size_t> per_user_;
  std::int64_t last_id_ = 0;
};

}  // namespace rdmacg::daemon
