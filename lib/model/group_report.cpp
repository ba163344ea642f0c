#include "model/group_report.h"

#include "model/json_fields.h"

namespace rdmacg::model {
namespace {

constexpr std::array kKindNames{"cgroup", "job", "run"};

void put_usage(Json& json, const Usage& usage, bool is_live) {
  if (is_live) json["current"] = usage.current;
  json["peak"] = usage.peak;
  json["limit"] = or_null(usage.limit);
  json["effective_limit"] = or_null(usage.effective_limit);
  json["refused"] = usage.refused;
  if (usage.observed_limit || usage.would_refuse != 0) {
    json["observed_limit"] = or_null(usage.observed_limit);
    json["would_refuse"] = usage.would_refuse;
  }
}

Usage usage_from(const Json& json) {
  return {.current = json.value("current", Count{0}),
          .peak = json.at("peak"),
          .refused = json.at("refused"),
          .would_refuse = json.value("would_refuse", Count{0}),
          .limit = optional_field<Count>(json, "limit"),
          .effective_limit = optional_field<Count>(json, "effective_limit"),
          .observed_limit = optional_field<Count>(json, "observed_limit")};
}

void put_group(Json& json, const GroupReport& report, bool is_live) {
  json[is_live ? "path" : "cgroup"] = report.path;
  json["kind"] = name_of(report.kind);
  put_job(json, report.job);
  json["uid"] = or_null(report.uid);
  json["started"] = report.started ? Json(format_time(*report.started)) : Json();
  json["preset"] = or_null(report.preset);
  json["rules"] = report.rules;
  Json& devices = json["devices"] = Json::object();
  for (const auto& [name, usage] : report.devices) {
    Json& device = devices[name] = Json::object();
    for (const Resource resource : kResources) {
      if (usage[resource]) put_usage(device[key_of(resource)], *usage[resource], is_live);
    }
  }
}

// Release 0.1.0 did not state the kind.
GroupKind implied_kind(const GroupReport& report) {
  if (contains(report.path, "/@run-")) return GroupKind::run;
  return !report.job.empty() && report.preset.ends_with("-job") ? GroupKind::job : GroupKind::cgroup;
}

GroupReport group_from(const Json& json, const char* path_key) {
  GroupReport report{.path = json.at(path_key),
                     .job = job_fields(json),
                     .uid = optional_field<uid_t>(json, "uid"),
                     .started = parse_time(text_field(json, "started")),
                     .preset = text_field(json, "preset")};
  const std::string kind = text_field(json, "kind");
  report.kind = kind.empty() ? implied_kind(report) : group_kind_named(kind);
  json.at("rules").get_to(report.rules);
  for (const auto& [name, figures] : json.at("devices").items()) {
    DeviceUsage& usage = report.devices[name];
    for (const auto& [key, value] : figures.items()) {
      if (const auto resource = resource_named(key)) usage[*resource] = usage_from(value);
    }
  }
  return report;
}

}  // namespace

const char* name_of(GroupKind kind) { return kKindNames.at(static_cast<std::size_t>(kind)); }

GroupKind group_kind_named(std::string_view name) { return enum_named(kKindNames, name, GroupKind::cgroup); }

void to_json(Json& json, const RuleMatch& rule) {
  json = {{"cgroup", rule.cgroup}, {"device", rule.device}, {"mode", mode_name(rule.observes)}};
}

void from_json(const Json& json, RuleMatch& rule) {
  rule = {json.at("cgroup"), json.at("device"), json.at("mode") == mode_name(true)};
}

void to_json(Json& json, const GroupReport& report) { put_group(json = Json::object(), report, true); }

void from_json(const Json& json, GroupReport& report) { report = group_from(json, "path"); }

void to_json(Json& json, const Finished& record) {
  json = {{"id", record.id}, {"host", record.host}, {"ended", format_time(record.ended)}};
  put_group(json, record.group, false);
}

void from_json(const Json& json, Finished& record) {
  record = {json.at("id"), json.at("host"), time_field(json, "ended"), group_from(json, "cgroup")};
}

void to_json(Json& json, const DeviceReport& report) {
  json = {{"name", report.name}};
  for (const Resource resource : kResources) {
    if (info_of(resource).has_table) json["tables"][key_of(resource)] = or_null(report.tables[resource]);
  }
}

void from_json(const Json& json, DeviceReport& report) {
  report.name = json.at("name");
  for (const Resource resource : kResources) {
    report.tables[resource] = optional_field<Count>(json.at("tables"), key_of(resource));
  }
}

}  // namespace rdmacg::model
