#include "cli/records/timeline.h"

#include <fmt/format.h>
#include <langinfo.h>

#include <cmath>
#include <numeric>

#include "cli/common/client.h"
#include "cli/common/groups.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"

namespace rdmacg::cli {
namespace {

constexpr std::uint32_t kChartColumns = 40;

std::uint32_t seconds_into(const Lifetime& lifetime, WallTime time) {
  const auto age = std::chrono::duration_cast<std::chrono::seconds>(time - lifetime.group.started.value_or(time));
  return static_cast<std::uint32_t>(std::max<std::int64_t>(age.count(), 0));
}

std::string duration_text(std::uint32_t seconds) { return span_text(std::chrono::seconds(seconds)); }

model::Series series_of(const Lifetime& lifetime, const std::string& device, Resource resource) {
  const auto& timeline = lifetime.group.timeline;
  return timeline && timeline->devices.contains(device) ? timeline->devices.at(device)[resource] : model::Series();
}

// Each column shows the most that was sampled in its time. Only zero is blank.
std::string chart(const model::Series& series, std::uint32_t seconds, Count peak) {
  const std::array<const char*, 9> blocks{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const std::array<const char*, 9> letters{" ", ".", ":", "-", "=", "+", "*", "%", "#"};
  const auto& levels = std::string_view(nl_langinfo(CODESET)) == "UTF-8" ? blocks : letters;
  const auto start_of = [&](std::uint32_t column) {
    return static_cast<std::uint32_t>((Count{seconds} + 1) * column / kChartColumns);
  };
  std::string text;
  for (std::uint32_t column = 0; column < kChartColumns; ++column) {
    Count use = model::use_at(series, start_of(column));
    for (const model::Point& point : series) {
      if (point.second >= start_of(column) && point.second < start_of(column + 1)) use = std::max(use, point.use);
    }
    const double share = use == 0 ? 0 : static_cast<double>(use) / static_cast<double>(std::max(peak, use));
    text += levels.at(static_cast<std::size_t>(std::ceil(share * 8)));
  }
  return text;
}

// A program that only sets itself up rises too, but in a burst or two, and then stays level.
bool rises_steadily(const model::Series& series, std::uint32_t end) {
  constexpr std::size_t kLeastSamples = 4;
  if (series.size() < kLeastSamples || !std::ranges::is_sorted(series, {}, &model::Point::use)) return false;
  const Count top = series.back().use;
  const Count rise = top - series.front().use;
  const auto is_leap = [&](const model::Point& from, const model::Point& to) {
    const double share_of_time = static_cast<double>(to.second - from.second) / (end - series.front().second);
    return to.use - from.use > rise / 2 && share_of_time < 0.4;
  };
  const Count halfway = model::use_at(series, std::midpoint(series.front().second, end));
  return std::ranges::adjacent_find(series, is_leap) == series.end() && rise > top / 10 && top - halfway > rise / 10;
}

}  // namespace

std::optional<Lifetime> lifetime_at(const std::string& job, const std::string& cgroup, WallTime time) {
  const Filter target = job.empty() ? Filter{.cgroup = cgroup} : Filter{.job = job};
  const auto is_it = [&](const model::GroupReport& group) {
    const bool is_named = job.empty() ? group.path == cgroup : group.kind == model::GroupKind::job;
    return is_named && group.started && *group.started <= time + std::chrono::milliseconds(1);
  };
  std::optional<Lifetime> running;
  const auto keep = [&](model::GroupReport& group) {
    if (!running && is_it(group)) running = Lifetime{std::move(group)};
  };
  try {
    // The first to end afterwards.
    for (model::Finished& record : newest_with_timelines(target, 20)) {
      if (is_it(record.group) && record.ended >= time) return Lifetime{std::move(record.group), record.ended};
    }
    each_live_group(target, keep, Timelines::with);
  } catch (const DaemonError&) {
    return std::nullopt;
  }
  return running;
}

void print_timeline(const Lifetime& lifetime) {
  const model::GroupReport& group = lifetime.group;
  const std::uint32_t seconds = seconds_into(lifetime, lifetime.ended.value_or(wall_time()));
  print_line(fmt::format("{}{}", title_of(lifetime.group), group.uid ? " of " + user_name(*group.uid) : ""));
  print_line(fmt::format("From {} for {}{}", group.started ? local_time(*group.started) : "-", duration_text(seconds),
                         lifetime.ended ? "" : ", and still running"));
  if (!group.timeline) return print_line("No timeline was kept of it.");
  const auto print_row = [](const std::string& name, const std::string& drawn, const auto&... figures) {
    print_line(fmt::format("{:<11} {} {:>8} {:>8} {:>8}", name, drawn, figures...));
  };
  std::string last_device;
  each_usage(group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
    if (usage.peak == 0) return;
    if (std::exchange(last_device, device) != device) {
      print_row(device, fmt::format("0{:>{}}", duration_text(seconds), kChartColumns - 1), "PEAK", "CREATED",
                lifetime.ended ? "AT END" : "NOW");
    }
    print_row(fmt::format(" {}", key_of(resource)), chart(series_of(lifetime, device, resource), seconds, usage.peak),
              amount_text(resource, usage.peak), amount_text(resource, usage.created),
              amount_text(resource, lifetime.ended ? usage.held_at_end : usage.current));
  });
}

std::optional<std::string> growth_line(const Lifetime& lifetime, const std::string& device, Resource resource,
                                       WallTime time, std::optional<Count> held) {
  // A sample of the same second may be from after the process ended, and one before a 0 is of another process.
  const std::uint32_t second = seconds_into(lifetime, time);
  model::Series series = series_of(lifetime, device, resource);
  std::erase_if(series, [&](const model::Point& point) { return point.second >= second; });
  series.erase(series.begin(), std::ranges::find(series.rbegin(), series.rend(), Count{0}, &model::Point::use).base());
  if (held) model::add_sample(series, {second, *held});
  if (!rises_steadily(series, second)) return std::nullopt;
  return fmt::format(
      "The use of {} by {} only ever rose, from {} to {} in {}, as with a leak. See: rdmactl history {} --timeline",
      key_of(resource), title_of(lifetime.group), amount_text(resource, series.front().use),
      amount_text(resource, series.back().use), duration_text(series.back().second - series.front().second),
      target_words(lifetime.group.kind == model::GroupKind::job ? lifetime.group.job.label() : "",
                   lifetime.group.path));
}

}  // namespace rdmacg::cli
