#include "model/group_report.h"

#include "model/json_fields.h"

namespace rdmacg::model {
namespace {

constexpr std::array kKindNames{"cgroup", "job", "run"};

void write_usage(ObjectWriter& object, const Usage& usage, bool is_live) {
  if (is_live) object.number("current", usage.current);
  object.number("peak", usage.peak);
  object.number("limit", usage.limit);
  object.number("effective_limit", usage.effective_limit);
  object.number("refused", usage.refused);
  if (usage.created) object.number("created", usage.created);
  if (usage.held_at_end && !is_live) object.number("held_at_end", usage.held_at_end);
  if (usage.held_seconds) object.number("held_seconds", usage.held_seconds);
  if (usage.guarantee) object.number("guarantee", usage.guarantee);
  if (usage.room) object.number("room", usage.room);
  if (usage.kernel_limit) object.number("kernel_limit", usage.kernel_limit);
  if (usage.observed_limit || usage.would_refuse != 0) {
    object.number("observed_limit", usage.observed_limit);
    object.number("would_refuse", usage.would_refuse);
  }
}

void write_rule(JsonText& text, const RuleMatch& rule) {
  write_object(text, [&](ObjectWriter& object) {
    object.string("cgroup", rule.cgroup);
    object.string("device", rule.device);
    object.string("mode", mode_name(rule.observes));
    if (!rule.match.empty()) object.member("match").append(to_text(rule.match));
    if (rule.may_use_reserve) object.flag("may_use_reserve");
  });
}

void write_rules(JsonText& text, const std::vector<RuleMatch>& rules) {
  text.push_back('[');
  for (const RuleMatch& rule : rules) {
    if (&rule != rules.data()) text.push_back(',');
    write_rule(text, rule);
  }
  text.push_back(']');
}

void write_device(ObjectWriter& device, const DeviceUsage& usage, bool is_live, bool brief) {
  for (const Resource resource : kResources) {
    if (!usage[resource] || (brief && usage[resource]->is_blank())) continue;
    write_object(device.member(key_of(resource)),
                 [&](ObjectWriter& figures) { write_usage(figures, *usage[resource], is_live); });
  }
}

void write_labels(JsonText& text, const Labels& labels) {
  write_object(text, [&](ObjectWriter& object) {
    for (const auto& [key, value] : labels) object.string_named(key, value);
  });
}

void write_group(ObjectWriter& object, const GroupReport& report, bool is_live, bool brief = false) {
  object.string(is_live ? "path" : "cgroup", report.path);
  object.string("kind", name_of(report.kind));
  object.string_or_null("job", report.job.label());
  object.string_or_null("sluid", report.job.sluid);
  if (!report.job.alias.empty()) object.string("alias", report.job.alias);
  write_labels(object.member("labels"), report.labels);
  if (!report.request.empty()) object.string("request", report.request);
  if (report.cpus) object.number("cpus", report.cpus);
  if (report.overlaps) object.flag("overlaps");
  object.number("uid", report.uid);
  object.string_or_null("started", report.started ? format_time(*report.started) : "");
  object.string_or_null("preset", report.preset);
  write_rules(object.member("rules"), report.rules);
  if (report.timeline) object.member("timeline").append(to_text(*report.timeline));
  if (!report.connections.empty()) object.member("connections").append(to_text(report.connections));
  write_object(object.member("devices"), [&](ObjectWriter& devices) {
    for (const auto& entry : report.devices) {
      write_object(devices.member_named(entry.first),
                   [&](ObjectWriter& device) { write_device(device, entry.second, is_live, brief); });
    }
  });
}

}  // namespace

const char* name_of(GroupKind kind) { return kKindNames.at(static_cast<std::size_t>(kind)); }

GroupKind group_kind_named(std::string_view name) { return enum_named(kKindNames, name, GroupKind::cgroup); }

void to_json(Json& json, const RuleMatch& rule) {
  JsonText text;
  write_rule(text, rule);
  json = Json::parse(text.begin(), text.end());
}

void from_json(const Json& json, RuleMatch& rule) {
  rule = {json.at("cgroup"), json.at("device"), json.at("mode") == mode_name(true), json.value("match", Match()),
          json.value("may_use_reserve", false)};
}

std::string json_text(const GroupReport& report) {
  JsonText text;
  write_object(text, [&](ObjectWriter& object) { write_group(object, report, true); });
  return fmt::to_string(text);
}

void to_json(Json& json, const GroupReport& report) { json = Json::parse(json_text(report)); }

std::string json_text(const Finished& record, bool brief) {
  JsonText text;
  write_object(text, [&](ObjectWriter& object) {
    object.number("id", record.id);
    if (!record.origin.empty()) object.string("origin", record.origin);
    object.string("host", record.host);
    if (!record.group.job.empty()) object.string_or_null("cluster", cluster_in(record.group.labels));
    object.string("ended", format_time(record.ended));
    write_group(object, record.group, false, brief);
  });
  return fmt::to_string(text);
}

void to_json(Json& json, const Finished& record) { json = Json::parse(json_text(record, false)); }

void to_json(Json& json, const DeviceReport& report) {
  json = {{"name", report.name}};
  for (const Resource resource : kResources) {
    if (info_of(resource).has_table) json["tables"][key_of(resource)] = or_null(report.tables[resource]);
  }
}

}  // namespace rdmacg::model
