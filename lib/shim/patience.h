// Tells a daemon that is slow from one that is lost.
#pragma once

#include <cstdint>

namespace rdmacg::shim {

// The modification time of kPulseFile. Only a change means anything, so the clock may be set at will.
using Pulse = std::int64_t;
inline constexpr Pulse kNoPulse = -1;

// Needs no descriptor.
Pulse read_pulse();

// The wait for one answer. It ends when the pulse has not changed for two seconds, or after a minute.
// It starts at the first call of lasts(), so a prompt answer costs nothing.
class Patience {
 public:
  [[nodiscard]] bool lasts();
  [[nodiscard]] bool has_waited_longest() const;

 private:
  bool started_ = false;
  Pulse pulse_ = kNoPulse;
  std::int64_t started_ns_ = 0;
  std::int64_t changed_ns_ = 0;
  std::int64_t checked_ns_ = 0;
};

}  // namespace rdmacg::shim
