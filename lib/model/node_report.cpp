#include "model/node_report.h"

#include "model/json_fields.h"

namespace rdmacg::model {

void to_json(Json& json, const ProcessReport& report) {
  json = {{"pid", report.pid}, {"uid", report.uid}, {"command", report.command}, {"cgroup", report.cgroup}};
  put_job(json, report.job);
  for (const auto& [name, held] : report.devices) {
    Json& device = json["devices"][name];
    for (const Resource resource : kResources) device[key_of(resource)] = held[resource];
  }
}

void from_json(const Json& json, ProcessReport& report) {
  report = {json.at("pid"), json.at("uid"), json.at("command"), json.at("cgroup"), job_fields(json)};
  for (const auto& [name, held] : json.at("devices").items()) {
    for (const Resource resource : kResources) report.devices[name][resource] = held.value(key_of(resource), Count{0});
  }
}

void to_json(Json& json, const AuditReport& report) {
  json = {{"errors", report.errors}};
  // The last is always empty, and scripts may still read it.
  for (const char* list : {"unmetered", "mismatches", "unknown_commands", "backstop_problems"}) {
    json[list] = Json::array();
  }
  for (const Unmetered& each : report.unmetered) {
    json["unmetered"].push_back({{"pid", each.pid},
                                 {"uid", each.uid},
                                 {"command", each.command},
                                 {"cgroup", each.cgroup},
                                 {"device", each.device},
                                 {"missing_bind", or_null(each.missing_bind)}});
  }
  for (const Mismatch& each : report.mismatches) {
    json["mismatches"].push_back({{"cgroup", each.cgroup},
                                  {"pid", or_null(each.pid)},
                                  {"device", each.device},
                                  {"resource", key_of(each.resource)},
                                  {"counted", each.counted},
                                  {"kernel", each.kernel}});
  }
  for (const UnknownCommand& each : report.unknown_commands) {
    json["unknown_commands"].push_back(
        {{"pid", each.pid}, {"command", each.command}, {"device", each.device}, {"description", each.description}});
  }
}

void from_json(const Json& json, AuditReport& report) {
  report = {.errors = json.value("errors", std::vector<std::string>())};
  for (const Json& each : json.at("unmetered")) {
    report.unmetered.push_back({each.at("pid"), each.at("uid"), each.at("command"), each.at("cgroup"),
                                each.at("device"), optional_field<std::string>(each, "missing_bind")});
  }
  for (const Json& each : json.at("mismatches")) {
    report.mismatches.push_back({each.at("cgroup"), optional_field<pid_t>(each, "pid"), each.at("device"),
                                 resource_field(each, "resource"), each.at("counted"), each.at("kernel")});
  }
  for (const Json& each : json.at("unknown_commands")) {
    report.unknown_commands.push_back({each.at("pid"), each.at("command"), each.at("device"), each.at("description")});
  }
}

constexpr std::array kRuleProblemNames{"label", "device", "share"};

void to_json(Json& json, const RuleReport& report) {
  json = {{"source", report.source},   {"cgroup", report.cgroup},
          {"device", report.device},   {"mode", mode_name(report.observes)},
          {"matches", report.matches}, {"problem", nullptr},
          {"match", report.match}};
  if (!report.problem) return;
  json["problem"] = report.problem->message;
  json["problem_kind"] = kRuleProblemNames.at(static_cast<std::size_t>(report.problem->kind));
}

void from_json(const Json& json, RuleReport& report) {
  report = {json.at("source"), json.at("cgroup"), json.at("device"), json.at("mode") == mode_name(true),
            json.at("matches")};
  report.match = json.value("match", Match());
  if (const auto message = optional_field<std::string>(json, "problem"))
    report.problem = {enum_named(kRuleProblemNames, text_field(json, "problem_kind"), RuleProblem::Kind::label),
                      *message};
}

void to_json(Json& json, const MeterTraits& meter) {
  json = {{"meter", name_of(meter.kind)},
          {"meters_every_process", meter.meters_every_process},
          {"counts_gpu_memory", meter.counts_gpu_memory},
          {"enforcing", meter.is_enforcing}};
}

// An export stores only the meter's name, from which the facts follow.
void from_json(const Json& json, MeterTraits& meter) {
  const bool is_kernel = text_field(json, "meter") == name_of(MeterKind::kernel);
  meter = {is_kernel ? MeterKind::kernel : MeterKind::shim, json.value("meters_every_process", is_kernel),
           json.value("counts_gpu_memory", !is_kernel), json.value("enforcing", true)};
}

void to_json(Json& json, const Description& description) {
  json = {{"version", description.version},
          {"pid", description.pid},
          {"policy", description.policy},
          {"policy_fingerprint", description.policy_fingerprint},
          {"mode", description.mode},
          {"on_daemon_loss", description.on_daemon_loss},
          {"hierarchy", description.hierarchy},
          {"contexts", description.contexts},
          {"shim_requests", description.shim_requests},
          {"meter_wanted", description.meter_wanted},
          {"meter_problem", or_null(description.meter_problem)},
          {"meter_gates", or_null(description.meter_gates)},
          {"meter_overflows", description.meter_overflows},
          {"lost_records", description.lost_records},
          {"disabled", description.is_disabled},
          {"host", description.host},
          {"cpus", description.cpus},
          {"gpus", description.gpus},
          {"rules", description.rules},
          {"problems", Json::array()},
          {"troubles", Json::array()}};
  json.update(description.meter);
  for (const Trouble& trouble : description.troubles) {
    json["problems"].push_back(trouble.message);
    json["troubles"].push_back(
        {{"subject", trouble.subject}, {"message", trouble.message}, {"remedy", trouble.remedy}});
  }
}

void from_json(const Json& json, Description& description) {
  description = {json.at("version"),      json.at("pid"),
                 json.at("policy"),       text_field(json, "policy_fingerprint"),
                 json.at("mode"),         json.at("on_daemon_loss"),
                 json.at("hierarchy"),    json.at("contexts"),
                 json.at("shim_requests")};
  json.at("rules").get_to(description.rules);
  json.get_to(description.meter);
  description.meter_wanted = json.value("meter_wanted", "shim");
  description.cpus = json.value("cpus", Count{0});
  description.gpus = json.value("gpus", Count{0});
  description.meter_problem = text_field(json, "meter_problem");
  description.meter_gates = text_field(json, "meter_gates");
  description.meter_overflows = json.value("meter_overflows", Count{0});
  description.lost_records = json.value("lost_records", Count{0});
  description.host = text_field(json, "host");
  description.is_disabled = json.value("disabled", false);
  for (const Json& each : json.at("troubles")) {
    description.troubles.push_back({each.at("subject"), each.at("message"), each.at("remedy")});
  }
}

}  // namespace rdmacg::model
