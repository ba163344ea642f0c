// Refusals and failures. Repeats of one are a single event with an exact count.
#pragma once

#include <map>

#include "base/clock.h"
#include "base/json.h"
#include "daemon/io/event_loop.h"
#include "daemon/store/history.h"
#include "protocol/resource.h"

namespace rdmacg::daemon {

class EventLog {
 public:
  // What makes two occurrences the same event.
  struct Key {
    uid_t uid;
    pid_t pid;
    std::uint64_t group;
    std::string device;
    Resource resource;
    std::string_view cause;                        // a literal
    Count detail;                                  // the limit, or the errno
    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr): its implicit "!= 0"
  };

  struct Follower {
    std::function<bool()> is_there;
    std::function<bool(const Json& event)> tell;  // returns false to hear no more
  };

  explicit EventLog(store::History& history);

  // Counts one occurrence and returns its event. `describe` runs only for the first.
  const Json& record(Key key, const std::function<Json()>& describe);

  // For a cause that is found later. Does nothing if the event has been closed.
  void amend(std::int64_t id, const Json& fields);

  // Gets each new event at once and its repeats at growing intervals, with "count" the occurrences since.
  void follow(Follower follower);

  // Brings the history's counts up to date.
  void store();
  // And the journal's and the followers', for a process that has closed a context.
  void announce(uid_t uid, pid_t pid);
  void announce_all();

 private:
  struct Open {
    Json event;
    Count count = 0;
    Count stored = 0;
    Count announced = 0;
    WallTime last;
    Clock::time_point due;
    Clock::duration interval{};
  };

  void store(Open& open);
  void announce(Open& open);
  void on_timer();

  store::History& history_;
  std::int64_t last_id_ = 0;
  std::map<Key, Open> open_;
  std::map<uid_t, std::size_t> per_user_;
  std::vector<Follower> followers_;
  Source timer_;
};

}  // namespace rdmacg::daemon
