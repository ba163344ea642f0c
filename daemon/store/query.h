// Which records a caller asks for.
#pragma once

#include "model/event.h"

namespace rdmacg::store {

struct Query {
  std::optional<uid_t> uid;
  std::optional<std::string> cgroup;  // and those below it
  std::optional<std::string> job;     // a number, a SLUID or an alias
  std::optional<pid_t> pid;           // only for events
  std::optional<std::int64_t> before;
  std::size_t limit = 100;            // the newest so many
  std::optional<WallTime> since;      // ended, or last happened
  std::optional<std::string> device;  // a glob
  std::optional<std::int64_t> after;
  std::optional<WallTime> repeated_after;  // only for events: these pass whatever their id
  bool with_timelines = false;
};

// For an event that is not stored yet. Ignores `before`, `after` and `limit`.
bool selects(const Query& query, const model::Event& event);

}  // namespace rdmacg::store
