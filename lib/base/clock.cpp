#include "base/clock.h"

#include <fmt/chrono.h>

namespace rdmacg {

WallTime wall_time() { return std::chrono::time_point_cast<WallTime::duration>(std::chrono::system_clock::now()); }

std::string format_time(WallTime time) {
  const auto milliseconds = time.time_since_epoch().count() / 1000;
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:03}Z", fmt::gmtime(milliseconds / 1000), milliseconds % 1000);
}

}  // namespace rdmacg
