#include "model/record_reader.h"

#include <simdjson.h>

#include "model/json_fields.h"

namespace rdmacg::model {
namespace {

using Members = simdjson::dom::object;
using Elements = simdjson::dom::array;

std::string text_of(JsonView value) { return std::string(std::string_view(value)); }

Count count_of(JsonView value) { return std::min<Count>(std::uint64_t(value), kMaxCount); }

WallTime time_of(JsonView value) {
  if (const auto time = parse_time(text_of(value))) return *time;
  throw std::invalid_argument("not a time: " + text_of(value));
}

void read_figure(std::string_view key, JsonView value, Usage& usage) {
  if (key == "current") usage.current = count_of(value);
  if (key == "peak") usage.peak = count_of(value);
  if (key == "limit") usage.limit = count_of(value);
  if (key == "effective_limit") usage.effective_limit = count_of(value);
  if (key == "refused") usage.refused = count_of(value);
  if (key == "observed_limit") usage.observed_limit = count_of(value);
  if (key == "would_refuse") usage.would_refuse = count_of(value);
  if (key == "kernel_limit") usage.kernel_limit = count_of(value);
  if (key == "guarantee") usage.guarantee = count_of(value);
  if (key == "room") usage.room = count_of(value);
  if (key == "created") usage.created = count_of(value);
  if (key == "held_at_end") usage.held_at_end = count_of(value);
  if (key == "held_seconds") usage.held_seconds = count_of(value);
}

void read_devices(JsonView devices, GroupReport& group) {
  for (const auto device : Members(devices)) {
    DeviceUsage& usage = group.devices[std::string(device.key)];
    for (const auto entry : Members(device.value)) {
      const std::optional<Resource> resource = resource_named(entry.key);
      if (!resource) continue;
      Usage& figures = usage[*resource].emplace();
      for (const auto figure : Members(entry.value)) {
        if (!figure.value.is_null()) read_figure(figure.key, figure.value, figures);
      }
    }
  }
}

RuleMatch rule_of(JsonView json) {
  RuleMatch rule;
  for (const auto [key, value] : Members(json)) {
    if (key == "cgroup") rule.cgroup = text_of(value);
    if (key == "device") rule.device = text_of(value);
    if (key == "mode") rule.observes = std::string_view(value) == mode_name(true);
    if (key == "may_use_reserve") rule.may_use_reserve = bool(value);
    if (key != "match") continue;
    for (const auto label : Members(value)) {
      for (const JsonView glob : Elements(label.value)) rule.match[std::string(label.key)].push_back(text_of(glob));
    }
  }
  return rule;
}

void read_member(std::string_view key, JsonView value, Finished& record) {
  GroupReport& group = record.group;
  if (key == "id") record.id = std::int64_t(value);
  if (key == "host") record.host = text_of(value);
  if (key == "origin") record.origin = text_of(value);
  if (key == "cluster") group.job.cluster = text_of(value);
  if (key == "ended") record.ended = time_of(value);
  if (key == "cgroup" || key == "path") group.path = text_of(value);
  if (key == "kind") group.kind = group_kind_named(std::string_view(value));
  if (key == "job") group.job.id = text_of(value);
  if (key == "sluid") group.job.sluid = text_of(value);
  if (key == "alias") group.job.alias = text_of(value);
  if (key == "uid") group.uid = static_cast<uid_t>(std::uint64_t(value));
  if (key == "started") group.started = time_of(value);
  if (key == "preset") group.preset = text_of(value);
  if (key == "request") group.request = text_of(value);
  if (key == "cpus") group.cpus = std::uint64_t(value);
  if (key == "overlaps") group.overlaps = bool(value);
  if (key == "devices") read_devices(value, group);
  if (key == "timeline") group.timeline = tree_of(value).get<Timeline>();
  if (key == "connections") group.connections = tree_of(value).get<Connections>();
  if (key == "rules") {
    for (const JsonView rule : Elements(value)) group.rules.push_back(rule_of(rule));
  }
  if (key == "labels") {
    for (const auto label : Members(value)) group.labels.emplace(label.key, text_of(label.value));
  }
}

// Release 0.1.0 did not store the kind.
GroupKind implied_kind(const GroupReport& group) {
  if (contains(group.path, "/@run-")) return GroupKind::run;
  return !group.job.empty() && group.preset.ends_with("-job") ? GroupKind::job : GroupKind::cgroup;
}

Finished read_record(JsonView json) {
  Finished record{.id = -1};
  for (const auto [key, value] : Members(json)) {
    if (!value.is_null()) read_member(key, value, record);
  }
  GroupReport& group = record.group;
  if (!json["kind"].is_string()) group.kind = implied_kind(group);
  if (group.job.id == group.job.sluid) group.job.id.clear();
  if (group.job.cluster.empty()) group.job.cluster = cluster_in(group.labels);
  return record;
}

}  // namespace

GroupReport read_group(const JsonView& json) { return read_record(json).group; }

Finished read_finished(const JsonView& json) {
  Finished record = read_record(json);
  if (record.id < 0 || record.host.empty() || !record.group.path.starts_with('/') || record.ended == WallTime())
    throw std::invalid_argument("it lacks its id, host, cgroup or end");
  return record;
}

GroupReport parse_group(const std::string& text) {
  simdjson::dom::parser parser;
  return read_group(parser.parse(text));
}

Finished parse_finished(const std::string& text) {
  simdjson::dom::parser parser;
  return read_finished(parser.parse(text));
}

Json tree_of(const JsonView& json) { return Json::parse(simdjson::minify(json)); }

}  // namespace rdmacg::model
