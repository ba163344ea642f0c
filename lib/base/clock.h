#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace rdmacg {

using WallTime = std::chrono::time_point<std::chrono::system_clock, std::chrono::microseconds>;

WallTime wall_time();

// "2026-03-01T12:00:00.250Z". These sort as text.
std::string format_time(WallTime time);
std::optional<WallTime> parse_time(const std::string& text);

}  // namespace rdmacg
