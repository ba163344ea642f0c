#include "cli/records/records.h"

#include <fmt/format.h>

namespace rdmacg::cli {
namespace {

bool is_among(const model::JobName& job, const std::optional<std::string>& names) {
  return !names || std::ranges::any_of(split(*names, ","), [&](std::string_view name) { return job.answers_to(name); });
}

bool may_be_of(const model::JobName& job, const std::optional<std::string>& cluster) {
  return !cluster || job.cluster.empty() || job.cluster == *cluster;
}

}  // namespace

std::string Cursor::text() const {
  return fmt::format("{}-{}-{}", finished, event, repeats.time_since_epoch().count() / 1000);
}

std::optional<Cursor> Cursor::parse(std::string_view text) {
  const std::vector<std::string_view> parts = split(trimmed(text), "-");
  std::array<std::int64_t, 3> numbers{};
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    const auto number = parts.size() == numbers.size() ? parse_number<std::int64_t>(parts[index]) : std::nullopt;
    if (!number) return std::nullopt;
    numbers.at(index) = *number;
  }
  if (numbers[2] > std::int64_t{1} << 47) return std::nullopt;
  return Cursor{numbers[0], numbers[1], WallTime(std::chrono::milliseconds(numbers[2]))};
}

std::set<std::string> Selection::jobs() const {
  const std::vector<std::string_view> names = filter.job ? split(*filter.job, ",") : std::vector<std::string_view>();
  return {names.begin(), names.end()};
}

bool Selection::takes(model::Finished& record) const {
  model::GroupReport& group = record.group;
  filter.drop_other_devices(group);
  return is_within(group.path, filter.cgroup.value_or("/")) && is_among(group.job, filter.job) &&
         (!filter.uid || group.uid == filter.uid) && record.ended >= filter.since &&
         (!filter.device || !group.devices.empty()) && may_be_of(group.job, cluster);
}

bool Selection::takes(const model::Event& event) const {
  return is_within(event.cgroup, filter.cgroup.value_or("/")) && is_among(event.job, filter.job) &&
         event.uid == filter.uid.value_or(event.uid) && event.pid == filter.pid.value_or(event.pid) &&
         event.last_time >= filter.since && filter.takes_device(event.device) && may_be_of(event.job, cluster);
}

void Selection::narrow(NodeState& node) const {
  std::erase_if(node.devices, [&](const model::DeviceUse& device) { return !filter.takes_device(device.name); });
}

}  // namespace rdmacg::cli
