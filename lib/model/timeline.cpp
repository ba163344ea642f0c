#include "model/timeline.h"

#include "model/json_fields.h"

namespace rdmacg::model {

bool add_sample(Series& series, Point point) {
  if (point.use == (series.empty() ? 0 : series.back().use)) return false;
  // The clock may have been set back.
  if (!series.empty() && point.second <= series.back().second) {
    series.back().use = point.use;
    return true;
  }
  if (series.size() >= kMaxPoints) {
    const std::size_t step = point.second / (kMaxPoints / 2) + 1;
    Series kept{series.front()};
    for (auto each = series.begin() + 1; each != series.end(); ++each) {
      if (each + 1 == series.end() || each[1].second / step != each->second / step) kept.push_back(*each);
    }
    series = std::move(kept);
  }
  series.push_back(point);
  return true;
}

Count use_at(const Series& series, std::uint32_t second) {
  const auto after = std::ranges::upper_bound(series, second, {}, &Point::second);
  return after == series.begin() ? 0 : after[-1].use;
}

Count held_seconds(const Series& series, std::uint32_t end) {
  double sum = 0;
  for (auto each = series.begin(); each != series.end() && each->second < end; ++each) {
    const std::uint32_t until = each + 1 == series.end() ? end : std::min(end, each[1].second);
    sum += static_cast<double>(each->use) * (until - each->second);
  }
  return static_cast<Count>(std::min(sum, static_cast<double>(kMaxCount) / 2));
}

void to_json(Json& json, const Timeline& timeline) {
  json = Json::object();
  for (const auto& [device, series] : timeline.devices) {
    for (const Resource resource : kResources) {
      for (const Point& point : series[resource]) json[device][key_of(resource)].push_back({point.second, point.use});
    }
  }
}

void from_json(const Json& json, Timeline& timeline) {
  timeline = {};
  for (const auto& [device, series] : json.items()) {
    for (const auto& [key, points] : series.items()) {
      const auto resource = resource_named(key);
      if (!resource) continue;
      for (const Json& point : points) timeline.devices[device][*resource].push_back({point.at(0), point.at(1)});
    }
  }
}

}  // namespace rdmacg::model
