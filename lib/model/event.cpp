#include "model/event.h"

#include <cstring>

#include "model/json_fields.h"

namespace rdmacg::model {
namespace {

constexpr std::array kCauseNames{"limit",       "terminated",   "observed",    "kernel_limit",  "memlock",
                                 "device_full", "meter_quota",  "shut_out",    "process_limit", "device_refused",
                                 "firmware",    "device_fault", "bad_request", "bad_memory",    "network",
                                 "denied",      "unsupported",  "transient",   "access",        "connection",
                                 "transport",   "error"};
static_assert(kCauseNames.size() == static_cast<std::size_t>(Cause::error) + 1);
constexpr std::array kOriginNames{"rule", "set", "run", "backstop", "request", "reserve", "guarantee"};
constexpr std::array kPlaceNames{"other", "login", "service",   "user_service", "slurm",
                                 "pbs",   "lsf",   "container", "pod"};

void put_breach(Json& json, const Breach& breach) {
  json["limit"] = breach.limit;
  json["held"] = breach.held;
  if (breach.hard_limit) json["hard_limit"] = *breach.hard_limit;
  if (breach.may_request) json["may_request"] = *breach.may_request;
  if (breach.guarantee) json["guarantee"] = *breach.guarantee;
  if (!breach.cgroup) return;
  json["limit_cgroup"] = *breach.cgroup;
  if (breach.key) json["limit_key"] = key_of(*breach.key);
  json["rule"] = breach.origin ? Json(breach.origin->source) : Json();
  json["rule_cgroup"] = breach.origin ? or_null(breach.origin->pattern) : Json();
  if (breach.origin) json["origin"] = name_of(breach.origin->kind);
}

LimitOrigin origin_fields(const Json& json) {
  using enum LimitOrigin::Kind;
  const std::string source = json.at("rule");
  // Release 0.1.0 did not state the kind.
  const auto implied = source == "rdmactl set" ? set : source == "rdmactl run --limit" ? run : rule;
  return {enum_named(kOriginNames, text_field(json, "origin"), implied), source, text_field(json, "rule_cgroup")};
}

Breach breach_fields(const Json& json) {
  Breach breach{json.at("limit"), json.at("held"), optional_field<std::string>(json, "limit_cgroup")};
  breach.hard_limit = optional_field<Count>(json, "hard_limit");
  breach.may_request = optional_field<Count>(json, "may_request");
  breach.guarantee = optional_field<Count>(json, "guarantee");
  breach.key = resource_named(text_field(json, "limit_key"));
  if (optional_field<std::string>(json, "rule")) breach.origin = origin_fields(json);
  return breach;
}

void put_diagnosis(Json& json, const Event& event) {
  for (const auto& [key, text] :
       {std::pair{"finding", &event.finding}, {"verb", &event.verb}, {"driver", &event.driver}}) {
    if (!text->empty()) json[key] = *text;
  }
  for (const auto& [name, value] : event.request) {
    std::visit([&, &name = name](const auto& each) { json["request"][name] = each; }, value);
  }
  if (event.place) {
    json["place"] = kPlaceNames.at(static_cast<std::size_t>(event.place->kind));
    json["unit"] = or_null(event.place->unit);
  }
  if (event.table) (json["table"] = event.table->second)["resource"] = key_of(event.table->first);
  if (!event.kernel_log.empty()) json["kernel_log"] = event.kernel_log;
  if (!event.peers.empty()) json["peers"] = event.peers;
  if (!event.port_changes.empty()) json["port_changes"] = event.port_changes;
}

void read_diagnosis(const Json& json, Event& event) {
  event.finding = text_field(json, "finding");
  event.verb = text_field(json, "verb");
  event.driver = text_field(json, "driver");
  const Json request = json.value("request", Json::object());
  for (const auto& [name, value] : request.items()) {
    value.is_number() ? event.request[name] = value.get<Count>() : event.request[name] = value.get<std::string>();
  }
  if (json.contains("place")) {
    event.place = {enum_named(kPlaceNames, text_field(json, "place"), Place::Kind::other), text_field(json, "unit")};
  }
  if (json.contains("table"))
    event.table = {resource_field(json.at("table"), "resource"), json.at("table").get<TableUse>()};
  event.kernel_log = json.value("kernel_log", std::vector<std::string>());
  event.peers = json.value("peers", std::vector<std::string>());
  event.port_changes = json.value("port_changes", std::vector<PortChange>());
}

}  // namespace

const char* name_of(Cause cause) { return kCauseNames.at(static_cast<std::size_t>(cause)); }

const char* name_of(LimitOrigin::Kind kind) { return kOriginNames.at(static_cast<std::size_t>(kind)); }

void hide_others(uid_t viewer, Event& event) {
  if (event.holders) hide_others(viewer, *event.holders);
  event.kernel_log.clear();
}

void to_json(Json& json, const Event& event) {
  json = {{"id", event.id},
          {"time", format_time(event.time)},
          {"last_time", format_time(event.last_time)},
          {"count", event.count},
          {"total", event.total},
          {"cause", name_of(event.cause)},
          {"message", event.message},
          {"cgroup", event.cgroup},
          {"pid", event.pid},
          {"uid", event.uid},
          {"command", event.command},
          {"device", event.device},
          {"resource", key_of(event.resource)},
          {"amount", event.amount}};
  put_job(json, event.job);
  if (event.breach) put_breach(json, *event.breach);
  if (event.error) {
    json["errno"] = *event.error;
    json["error"] = std::strerror(*event.error);
  }
  if (event.holders) json["holders"] = *event.holders;
  if (!event.host.empty()) json["host"] = event.host;
  if (!event.record_origin.empty()) json["record_origin"] = event.record_origin;
  if (!event.job.cluster.empty()) json["cluster"] = event.job.cluster;
  put_diagnosis(json, event);
}

void from_json(const Json& json, Event& event) {
  event = {.id = json.at("id"),
           .time = time_field(json, "time"),
           .last_time = time_field(json, "last_time"),
           .count = json.at("count"),
           .total = json.at("total"),
           .cause = enum_named(kCauseNames, text_field(json, "cause"), Cause::error),
           .message = json.at("message"),
           .cgroup = json.at("cgroup"),
           .job = job_fields(json),
           .pid = json.at("pid"),
           .uid = json.at("uid"),
           .command = json.at("command"),
           .device = json.at("device"),
           .resource = resource_field(json, "resource"),
           .amount = json.at("amount"),
           .error = optional_field<int>(json, "errno")};
  if (json.contains("limit")) event.breach = breach_fields(json);
  event.holders = optional_field<std::vector<Holder>>(json, "holders");
  read_diagnosis(json, event);
  event.host = text_field(json, "host");
  event.record_origin = text_field(json, "record_origin");
  event.job.cluster = text_field(json, "cluster");
}

std::vector<std::pair<std::string, std::string>> plain_fields(const Event& event) {
  std::vector<std::pair<std::string, std::string>> fields;
  const Json json = event;
  for (const auto& [key, value] : json.items()) {
    if (value.is_null() || value.is_structured()) continue;
    fields.emplace_back(key, value.is_string() ? value.get<std::string>() : to_text(value));
  }
  return fields;
}

}  // namespace rdmacg::model
