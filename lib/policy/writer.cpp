#include "policy/writer.h"

#include "base/json.h"
#include "base/text.h"

namespace rdmacg::policy {
namespace {

std::string quoted(const std::string& text) { return to_text(Json(text)); }

std::string value_text(Resource resource, const Limit& limit) {
  if (limit.scales()) {
    return fmt::format("{{ \"per_{}\": {}{} }}", limit.kind == Limit::Kind::per_cpu ? "cpu" : "gpu",
                       value_text(resource, {Limit::Kind::count, limit.value}),
                       limit.least == 0 ? "" : ", \"min\": " + value_text(resource, {Limit::Kind::count, limit.least}));
  }
  const std::string text = to_string(resource, limit);
  return parse_number<Count>(text) ? text : quoted(text);
}

std::string member_text(std::string_view key, const LimitSet& limits) {
  std::vector<std::string> members;
  for (const Resource resource : kResources) {
    if (const auto& limit = limits[resource])
      members.push_back(fmt::format("\"{}\": {}", key_of(resource), value_text(resource, *limit)));
  }
  return members.empty() ? "" : fmt::format(", \"{}\": {{ {} }}", key, join(members, ", "));
}

std::string rule_text(const Rule& rule) {
  std::string text = "\n    { \"cgroup\": " + quoted(rule.cgroup);
  if (rule.device != "*") text += ", \"device\": " + quoted(rule.device);
  if (!rule.match.empty()) text += ", \"match\": " + to_text(rule.match);
  if (rule.mode == Mode::observe) text += R"(, "mode": "observe")";
  text += member_text("limits", rule.limits) + member_text("may_request", rule.may_request) +
          member_text("backstop", rule.backstop);
  if (rule.terminate_after) text += fmt::format(", \"terminate_after\": {}", *rule.terminate_after);
  if (rule.may_use_reserve) text += fmt::format(", \"may_use_reserve\": {}", *rule.may_use_reserve);
  return text + " }";
}

std::string device_text(const DeviceRule& entry) {
  LimitSet capacity;
  for (const Resource resource : kResources) {
    if (const auto size = entry.capacity[resource]) capacity[resource] = Limit{Limit::Kind::count, *size};
  }
  const Limit share = entry.guarantee[Resource::qp].value_or(Limit());
  const bool is_one_share = share.kind == Limit::Kind::share && entry.guarantee == of_every_table(share);
  // Beside a reserve, only the top-level mode can have made it observe.
  const bool observes = entry.observes != PerResource<bool>{} && entry.reserve == LimitSet{};
  return fmt::format(
      "\n    {{ \"device\": {}{}{}{}{} }}", quoted(entry.device), member_text("capacity", capacity),
      member_text("reserve", entry.reserve),
      is_one_share ? ", \"guarantee\": " + value_text(Resource::qp, share) : member_text("guarantee", entry.guarantee),
      observes ? R"(, "mode": "observe")" : "");
}

}  // namespace

std::string capacity_line(const std::string& device, Resource table, Count size) {
  DeviceRule entry{device};
  entry.capacity[table] = size;
  return fmt::format("\"devices\": [ {} ]", trimmed(device_text(entry)));
}

std::string to_file_text(const File& file) {
  std::string text = "{\n  \"version\": 1,\n";
  const auto add = [&](std::string_view key, const std::string& value) {
    text += fmt::format("  \"{}\": {},\n", key, quoted(value));
  };
  if (file.mode) add("mode", name_of(*file.mode));
  if (file.meter) add("meter", name_of(*file.meter));
  if (file.on_daemon_loss) add("on_daemon_loss", name_of(*file.on_daemon_loss));
  if (file.cgroup_hierarchy) add("cgroup_hierarchy", *file.cgroup_hierarchy);
  if (file.node_cpus) text += fmt::format("  \"node_cpus\": {},\n", *file.node_cpus);
  if (file.node_gpus) text += fmt::format("  \"node_gpus\": {},\n", *file.node_gpus);
  if (file.unsafe_backstops) text += fmt::format("  \"unsafe_backstops\": {},\n", *file.unsafe_backstops);
  std::vector<std::string> devices(file.devices.size());
  std::ranges::transform(file.devices, devices.begin(), device_text);
  if (!devices.empty()) text += fmt::format("  \"devices\": [{}\n  ],\n", join(devices, ","));
  std::vector<std::string> rules(file.rules.size());
  std::ranges::transform(file.rules, rules.begin(), rule_text);
  return fmt::format("{}  \"rules\": [{}\n  ]\n}}\n", text, join(rules, ","));
}

}  // namespace rdmacg::policy
