#include "cli/records/lines.h"

#include <simdjson.h>

#include "model/json_fields.h"
#include "model/record_reader.h"

namespace rdmacg::cli {
namespace {

NodeState node_of(const Json& json) {
  return {json.at("host"),
          model::time_field(json, "time"),
          json.get<model::MeterTraits>(),
          json.value("disabled", false),
          json.contains("devices"),
          json.value("devices", std::vector<model::DeviceUse>()),
          text_field(json, "origin"),
          text_field(json, "policy_fingerprint"),
          json.value("cpus", Count{0}),
          json.value("gpus", Count{0})};
}

// The type comes first, where a person looks for it.
std::string typed(std::string_view type, std::string_view object) {
  return fmt::format("{{\"type\":\"{}\",{}\n", type, object.substr(1));
}

}  // namespace

std::string line_of(const NodeState& node) {
  Json json{{"version", kExportVersion},         {"host", node.host},
            {"origin", or_null(node.origin)},    {"time", format_time(node.time)},
            {"meter", name_of(node.meter.kind)}, {"disabled", node.is_disabled}};
  json.update({{"policy_fingerprint", node.policy_fingerprint}, {"cpus", node.cpus}, {"gpus", node.gpus}});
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

LineRead read_line(std::string_view line, const Visitor& visitor) {
  using enum LineRead::Kind;
  // It keeps its buffers from one line to the next.
  static simdjson::dom::parser parser;
  model::JsonView json;
  std::string_view type;
  if (parser.parse(line.data(), line.size()).get(json) != simdjson::SUCCESS || !json.is_object())
    return {damaged, "it is not one JSON object"};
  if (json["type"].get(type) != simdjson::SUCCESS) return {damaged, R"(it has no "type")"};
  if (type == "end") return {end};
  if (type != "finished" && type != "running" && type != "event" && type != "node")
    return {damaged, fmt::format(R"(its type "{:.40}" is unknown)", type)};
  const auto& take_job = type == "running" ? visitor.running : visitor.finished;
  std::optional<model::Finished> job;
  std::optional<model::Event> event;
  std::optional<NodeState> node;
  try {
    if (type == "node" && std::int64_t(json["version"]) > kExportVersion) return {too_new};
    if (type == "node") node = node_of(Json::parse(line));
    if (type == "event" && visitor.event) event = Json::parse(line).get<model::Event>();
    if ((type == "running" || type == "finished") && take_job) job = model::read_finished(json);
  } catch (const std::invalid_argument& error) {
    return {damaged, error.what()};
  } catch (const std::exception&) {
    return {damaged, "a field is missing, or has another type"};
  }
  if (job) take_job(*job);
  if (event) visitor.event(*event);
  if (node && visitor.node) visitor.node(*node);
  return {node ? start : record};
}

}  // namespace rdmacg::cli
