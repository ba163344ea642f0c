// Tells a daemon that is slow from one that is lost.
#pragma once

#include <cstdint>

namespace rdmacg::shim {

// The modification time of kHeartbeatFile. Only a change means anything, so the clock may be set at will.
using Heartbeat = std::int64_t;
inline constexpr Heartbeat kNoHeartbeat = -1;

// Needs no descriptor.
Heartbeat read_heartbeat();

// The wait for one answer. It ends when the heartbeat has not changed for two seconds, or after a minute.
// It starts at the first call of lasts(), so a prompt answer costs nothing.
class Patience {
 public:
  [[nodiscard]] bool lasts();
  [[nodiscard]] bool has_waited_longest() const;

 private:
  bool started_ = false;
  Heartbeat heartbeat_ = kNoHeartbeat;
  std::int64_t started_ns_ = 0;
  std::int64_t changed_ns_ = 0;
  std::int64_t checked_ns_ = 0;
};

}  // namespace rdmacg::shim
