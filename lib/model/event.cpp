#include "model/event.h"

#include <cstring>

#include "model/json_fields.h"

namespace rdmacg::model {
namespace {

constexpr std::array kCauseNames{"limit",       "terminated",  "observed", "kernel_limit", "memlock",
                                 "device_full", "meter_quota", "shut_out", "error"};
static_assert(kCauseNames.size() == static_cast<std::size_t>(Cause::error) + 1);
constexpr std::array kOriginNames{"rule", "set", "run", "backstop"};

void put_breach(Json& json, const Breach& breach) {
  json["limit"] = breach.limit;
  json["held"] = breach.held;
  if (!breach.cgroup) return;
  json["limit_cgroup"] = *breach.cgroup;
  if (breach.key) json["limit_key"] = key_of(*breach.key);
  json["rule"] = breach.origin ? Json(breach.origin->source) : Json();
  json["rule_cgroup"] = breach.origin ? or_null(breach.origin->pattern) : Json();
  if (breach.origin) json["origin"] = kOriginNames.at(static_cast<std::size_t>(breach.origin->kind));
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
  breach.key = resource_named(text_field(json, "limit_key"));
  if (optional_field<std::string>(json, "rule")) breach.origin = origin_fields(json);
  return breach;
}

Json holder_json(const Holder& holder) {
  if (!holder.identity) return {{"count", holder.count}};
  const Holder::Identity& who = *holder.identity;
  return {{"count", holder.count}, {"cgroup", who.cgroup},   {"job", or_null(who.job)}, {"uid", who.uid},
          {"pid", who.pid},        {"command", who.command}, {"metered", who.metered}};
}

Holder holder_from(const Json& json) {
  if (!json.contains("pid")) return {json.at("count"), std::nullopt};
  return {json.at("count"), Holder::Identity{json.at("cgroup"), text_field(json, "job"), json.at("uid"), json.at("pid"),
                                             json.at("command"), json.at("metered")}};
}

}  // namespace

const char* name_of(Cause cause) { return kCauseNames.at(static_cast<std::size_t>(cause)); }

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
  if (event.holders) {
    Json& list = json["holders"] = Json::array();
    for (const Holder& holder : *event.holders) list.push_back(holder_json(holder));
  }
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
  if (json.contains("holders")) {
    event.holders.emplace();
    for (const Json& holder : json.at("holders")) event.holders->push_back(holder_from(holder));
  }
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
