#include "base/clock.h"

#include <fmt/chrono.h>

#include <array>

#include "base/text.h"

namespace rdmacg {
namespace {

std::optional<std::chrono::seconds> parse_span(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, int>, 5> kUnits{
      {{"seconds", 1}, {"minutes", 60}, {"hours", 3600}, {"days", 86400}, {"weeks", 604800}}};
  const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const auto count = parse_number<std::uint32_t>(text.substr(0, digits));
  const std::string_view unit = trimmed(text.substr(digits));
  for (const auto& [name, seconds] : kUnits) {
    if (count && !unit.empty() && name.starts_with(unit)) return std::chrono::seconds(std::int64_t{*count} * seconds);
  }
  return std::nullopt;
}

}  // namespace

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

std::optional<WallTime> parse_moment(std::string_view text, WallTime now) {
  using std::chrono::system_clock;
  const std::string typed(trimmed(text));
  const std::string word = lower_case(typed);
  if (const auto span = parse_span(word)) {
    return now - std::min(*span, std::chrono::floor<std::chrono::seconds>(now.time_since_epoch()));
  }
  if (typed.ends_with('Z') && contains(typed, ".")) return parse_time(typed);
  const auto local = [](std::tm parts) {
    parts.tm_isdst = -1;
    return WallTime(std::chrono::seconds(mktime(&parts)));
  };
  if (word == "today" || word == "yesterday") {
    const std::time_t seconds = system_clock::to_time_t(now);
    std::tm day{};
    localtime_r(&seconds, &day);
    return local({.tm_mday = day.tm_mday - (word == "today" ? 0 : 1), .tm_mon = day.tm_mon, .tm_year = day.tm_year});
  }
  for (const char* format : {"%F", "%F %R", "%F %T", "%FT%R", "%FT%T"}) {
    std::tm parts{};
    const char* end = strptime(typed.c_str(), format, &parts);
    // "01-02-03" could be any of three dates.
    if (end == nullptr || typed.find('-') != 4) continue;
    std::tm in_utc = parts;
    const std::time_t seconds = timegm(&in_utc);
    if (in_utc.tm_mon != parts.tm_mon) continue;  // such as 30 February
    if (*end == '\0') return local(parts);
    if (std::string_view(end) == "Z") return WallTime(std::chrono::seconds(seconds));
  }
  return std::nullopt;
}

}  // namespace rdmacg
