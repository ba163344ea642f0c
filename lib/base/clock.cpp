#include "base/clock.h"

#include <fmt/chrono.h>

#include "base/text.h"

namespace rdmacg {

WallTime wall_time() { return std::chrono::time_point_cast<WallTime::duration>(std::chrono::system_clock::now()); }

std::string format_time(WallTime time) {
  const auto milliseconds = time.time_since_epoch().count() / 1000;
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}.{:03}Z", fmt::gmtime(milliseconds / 1000), milliseconds % 1000);
}

std::optional<WallTime> parse_time(const std::string& text) {
  std::tm parts{};
  const char* end = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (end == nullptr) return std::nullopt;
  const std::string_view rest = end;
  const int milliseconds = rest.starts_with('.') ? parse_number<int>(rest.substr(1, 3)).value_or(0) : 0;
  const std::size_t zone_at = rest.find_first_not_of(".0123456789");
  std::tm zone{};
  if (zone_at != std::string_view::npos && rest.substr(zone_at) != "Z") {
    end = strptime(end + zone_at, "%z", &zone);
    if (end == nullptr || *end != '\0') return std::nullopt;
  }
  return WallTime(std::chrono::seconds(timegm(&parts) - zone.tm_gmtoff) + std::chrono::milliseconds(milliseconds));
}

}  // namespace rdmacg
