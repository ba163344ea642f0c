// A group's use over its life, in a bounded number of samples.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "protocol/resource.h"

namespace rdmacg::model {

// The use holds until the next point.
struct Point {
  std::uint32_t second = 0;  // since the group's first context
  Count use = 0;

  bool operator==(const Point&) const = default;
};

using Series = std::vector<Point>;
inline constexpr std::size_t kMaxPoints = 48;

// Returns whether the use has changed. A series that is full keeps its first point, and the last of each 24th of its
// time.
bool add_sample(Series& series, Point point);

// The use at that second.
Count use_at(const Series& series, std::uint32_t second);

// The use of each second up to `end`, added up.
Count held_seconds(const Series& series, std::uint32_t end);

struct Timeline {
  std::map<std::string, PerResource<Series>> devices;

  bool operator==(const Timeline&) const = default;
};

// {"rxe0": {"qp": [[SECOND, USE], ...]}}
void to_json(nlohmann::json& json, const Timeline& timeline);
void from_json(const nlohmann::json& json, Timeline& timeline);

}  // namespace rdmacg::model
