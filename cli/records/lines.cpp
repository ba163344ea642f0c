// A fleet has millions of finished jobs, so those are read with simdjson. The rarer lines go through the model's own
// from_json.
#include "cli/records/lines.h"

#include <simdjson.h>

#include "model/json_fields.h"

namespace rdmacg::cli {
namespace {

using simdjson::dom::element;
using Members = simdjson::dom::object;
using Elements = simdjson::dom::array;

// These throw if the value has another type.
std::string text_of(element value) { return std::string(std::string_view(value)); }

WallTime time_of(element value) {
  if (const auto time = parse_time(text_of(value))) return *time;
  throw std::invalid_argument("not a time: " + text_of(value));
}

void read_devices(element devices, model::GroupReport& group) {
  for (const auto device : Members(devices)) {
    model::DeviceUsage& usage = group.devices[std::string(device.key)];
    for (const auto entry : Members(device.value)) {
      const std::optional<Resource> resource = model::resource_named(entry.key);
      if (!resource) continue;
      model::Usage& figures = usage[*resource].emplace();
      for (const auto figure : Members(entry.value)) {
        if (!figure.value.is_null())
          model::read_figure(figures, figure.key, std::min<Count>(std::uint64_t(figure.value), kMaxCount));
      }
    }
  }
}

model::RuleMatch rule_of(element json) {
  model::RuleMatch rule;
  for (const auto [key, value] : Members(json)) {
    if (key == "cgroup") rule.cgroup = text_of(value);
    if (key == "device") rule.device = text_of(value);
    if (key == "mode") rule.observes = std::string_view(value) == model::mode_name(true);
    if (key == "may_use_reserve") rule.may_use_reserve = bool(value);
    if (key != "match") continue;
    for (const auto label : Members(value)) {
      for (const element glob : Elements(label.value)) rule.match[std::string(label.key)].push_back(text_of(glob));
    }
  }
  return rule;
}

void read_member(std::string_view key, element value, model::Finished& record) {
  model::GroupReport& group = record.group;
  if (key == "id") record.id = std::int64_t(value);
  if (key == "host") record.host = text_of(value);
  if (key == "origin") record.origin = text_of(value);
  if (key == "cluster") group.job.cluster = text_of(value);
  if (key == "ended") record.ended = time_of(value);
  if (key == "cgroup") group.path = text_of(value);
  if (key == "kind") group.kind = model::group_kind_named(std::string_view(value));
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
  if (key == "rules") {
    for (const element rule : Elements(value)) group.rules.push_back(rule_of(rule));
  }
  if (key == "labels") {
    for (const auto label : Members(value)) group.labels.emplace(label.key, text_of(label.value));
  }
}

model::Finished finished_of(element json) {
  model::Finished record{.id = -1};
  for (const auto [key, value] : Members(json)) {
    if (!value.is_null()) read_member(key, value, record);
  }
  if (record.id < 0 || record.host.empty() || !record.group.path.starts_with('/') || record.ended == WallTime()) {
    throw std::invalid_argument("it lacks its id, host, cgroup or end");
  }
  if (record.group.job.id == record.group.job.sluid) record.group.job.id.clear();
  if (record.group.job.cluster.empty()) record.group.job.cluster = model::cluster_in(record.group.labels);
  return record;
}

NodeState node_of(const Json& json) {
  return {json.at("host"),           model::time_field(json, "time"),
          text_field(json, "meter"), json.value("disabled", false),
          json.contains("devices"),  json.value("devices", std::vector<model::DeviceUse>()),
          text_field(json, "origin")};
}

// The type comes first, where a person looks for it.
std::string typed(std::string_view type, std::string_view object) {
  return fmt::format("{{\"type\":\"{}\",{}\n", type, object.substr(1));
}

}  // namespace

std::string line_of(const NodeState& node) {
  Json json{{"version", kExportVersion},      {"host", node.host},   {"origin", or_null(node.origin)},
            {"time", format_time(node.time)}, {"meter", node.meter}, {"disabled", node.is_disabled}};
  if (node.has_devices) json["devices"] = node.devices;
  return typed("node", to_text(json));
}

std::string line_of(const model::Finished& record, bool is_running) {
  return typed(is_running ? "running" : "finished", json_text(record, true));
}

std::string line_of(const model::Event& event) { return typed("event", to_text(event)); }

std::string end_line(const std::string& host, const Cursor& cursor) {
  return typed("end", to_text({{"host", host}, {"cursor", cursor.text()}}));
}

struct LineReader::Parser : simdjson::dom::parser {};

LineReader::LineReader() : parser_(std::make_unique<Parser>()) {}

LineReader::~LineReader() = default;

LineReader::Kind LineReader::damaged(std::string why) {
  damage_ = std::move(why);
  return Kind::damaged;
}

LineReader::Kind LineReader::read(std::string_view line, const Visitor& visitor) {
  element json;
  std::string_view type;
  if (parser_->parse(line.data(), line.size()).get(json) != simdjson::SUCCESS || !json.is_object())
    return damaged("it is not one JSON object");
  if (json["type"].get(type) != simdjson::SUCCESS) return damaged(R"(it has no "type")");
  if (type == "end") return Kind::end;
  if (type != "finished" && type != "running" && type != "event" && type != "node")
    return damaged(fmt::format(R"(its type "{:.40}" is unknown)", type));
  const auto& take_job = type == "running" ? visitor.running : visitor.finished;
  std::optional<model::Finished> job;
  std::optional<model::Event> event;
  std::optional<NodeState> node;
  try {
    if (type == "node" && std::int64_t(json["version"]) > kExportVersion) return Kind::too_new;
    if (type == "node") node = node_of(Json::parse(line));
    if (type == "event" && visitor.event) event = Json::parse(line).get<model::Event>();
    if ((type == "running" || type == "finished") && take_job) job = finished_of(json);
  } catch (const std::invalid_argument& error) {
    return damaged(error.what());
  } catch (const std::exception&) {
    return damaged("a field is missing, or has another type");
  }
  if (job) take_job(*job);
  if (event) visitor.event(*event);
  if (node && visitor.node) visitor.node(*node);
  return node ? Kind::start : Kind::record;
}

std::vector<model::Finished> parse_history_reply(const std::string& text) {
  simdjson::dom::parser parser;
  std::vector<model::Finished> records;
  for (const element record : Elements(parser.parse(text)["parameters"]["history"]))
    records.push_back(finished_of(record));
  return records;
}

}  // namespace rdmacg::cli
