#include "daemon/control/changes.h"

#include "base/text.h"
#include "daemon/control/limit_changes.h"
#include "daemon/groups/overrides.h"
#include "daemon/io/log.h"

namespace rdmacg::daemon {
namespace {

std::optional<std::string> device_parameter(const Call& call) {
  const auto device = parameter<std::string>(call, "device");
  return device ? std::optional(valid(policy::parse_device_glob(*device))) : std::nullopt;
}

policy::Rule limits_parameter(const Call& call) {
  using Limits = std::map<std::string, std::string>;
  const Limits limits = parameter<Limits>(call, "limits").value_or(Limits());
  if (limits.empty()) throw invalid_parameter("limits");
  const bool opens_reserve = parameter<bool>(call, "reserve").value_or(false);
  if (limits == Limits{{"all", "max"}}) {
    policy::Rule rescue = policy::rescue_rule();
    if (opens_reserve) rescue.may_use_reserve = true;
    return rescue;
  }
  if (opens_reserve) throw call_error("Invalid", "the reserve is opened only together with all=max");
  std::vector<std::string> assignments;
  for (const auto& [key, value] : limits) assignments.push_back(fmt::format("{}={}", key, value));
  return {.limits = valid(policy::parse_assignments(assignments))};
}

// Whether the file has changed.
bool outcome_of(const PolicyKeeper::Edited& edited) {
  if (!edited) throw call_error(edited.error().is_invalid ? "Invalid" : "Failed", edited.error().message);
  return *edited;
}

void log_set(const Call& call, const policy::Rule& rule) {
  log_change(call, fmt::format("set {} on device {}: {}{}", rule.cgroup, rule.device,
                               policy::is_rescue(rule) ? "all=max" : join(policy::to_assignments(rule.limits), " "),
                               rule.may_use_reserve ? " --reserve" : ""));
}

}  // namespace

// Only root gets here, so its word is taken. A name service could hold up the loop.
void log_change(const Call& call, std::string_view what) {
  const std::string by = text_field(call.parameters, "by");
  log(LOG_NOTICE,
      fmt::format("process {}{} {}", call.peer.pid, by.empty() ? "" : fmt::format(" of {:.100}", by), what));
}

std::vector<std::string> Changes::paths_of_target(const Call& call) const {
  if (const auto cgroup = cgroup_parameter(call)) return {*cgroup};
  std::vector<std::string> paths;
  for (const Group* job : targets_.live_groups(call)) paths.push_back(job->path);
  if (paths.empty()) throw invalid_parameter("cgroup");
  return paths;
}

void Changes::replace_overrides(const Group& group, std::vector<policy::Rule> overrides) const {
  if (std::ranges::any_of(group.overrides, policy::is_rescue) || std::ranges::any_of(overrides, policy::is_rescue)) {
    upkeep_.apply_below(group);
  }
  upkeep_.apply_overrides(group, std::move(overrides));
}

void Changes::set(const Call& call) const {
  policy::Rule rule = limits_parameter(call);
  const std::vector<std::string> paths = paths_of_target(call);
  rule.device = device_parameter(call).value_or("*");
  if (parameter<bool>(call, "save").value_or(false)) {
    if (paths.size() > 1) throw call_error("Invalid", "that names several jobs; set them without --save");
    rule.cgroup = paths.front();
    return save(call, rule);
  }
  EarlierLimits earlier(tree_, devices_);
  for (const std::string& path : paths) {
    const Group* group = targets_.find(rule.cgroup = path);
    if (group == nullptr && paths.size() > 1) continue;  // it has just ended
    if (group == nullptr) throw targets_.no_such_cgroup(path, "; --save writes a rule for cgroups to come");
    earlier.note(*group);
    std::vector<policy::Rule> overrides = group->overrides;
    assign_limits(overrides, rule);
    replace_overrides(*group, std::move(overrides));
    log_set(call, rule);
  }
  upkeep_.when_applied([this, call, earlier, cgroup = paths.front()] {
    call.reply({{"cgroup", cgroup}, {"saved_to", nullptr}, {"limits", earlier.changes(meter_)}});
  });
}

void Changes::save(const Call& call, const policy::Rule& rule) const {
  if (valid(policy::parse_cgroup_pattern(rule.cgroup)) != rule.cgroup ||
      (contains(rule.cgroup, "*") && targets_.find(rule.cgroup) != nullptr)) {
    throw call_error("Invalid", fmt::format("a policy file cannot name {} alone; set it without --save", rule.cgroup));
  }
  // What `set` lifts must not stay behind a backstop.
  policy::Rule saved = rule;
  for (const Resource key : policy::kBackstopResources) {
    const bool is_lifted = rule.limits[key] == policy::Limit{policy::Limit::Kind::max};
    if (is_lifted && tree_.rulebook()->has_backstop()) saved.backstop[key] = rule.limits[key];
  }
  const auto edit = [saved](std::vector<policy::Rule>& rules) {
    assign_limits(rules, saved);
    return true;
  };
  EarlierLimits earlier(tree_, devices_);
  if (const Group* group = targets_.find(rule.cgroup)) earlier.note(*group);
  policy_.edit_saved_limits(edit, [this, call, rule, earlier](const PolicyKeeper::Edited& edited) {
    call.guard([&] {
      outcome_of(edited);
      // What was set without --save outranks any file, but the later command must win.
      std::vector<std::string> names;
      for (const Device* device : devices_.listed()) names.push_back(device->name);
      const Group* group = targets_.find(rule.cgroup);
      if (auto overrides = group == nullptr ? std::vector<policy::Rule>() : group->overrides;
          give_way(overrides, rule, names)) {
        replace_overrides(*group, std::move(overrides));
      }
      log_set(call, rule);
      call.reply({{"cgroup", rule.cgroup},
                  {"saved_to", from_bytes(saved_limits_path(policy_.place()))},
                  {"limits", earlier.changes(meter_)},
                  {"observed", tree_.rulebook()->policy().mode() == policy::Mode::observe}});
    });
  });
}

void Changes::unset(const Call& call) const {
  const auto names = parameter<std::vector<std::string>>(call, "keys").value_or(std::vector<std::string>());
  ResourceSet resources;
  resources.values.fill(names.empty());
  for (const std::string& name : names) resources[valid(policy::parse_resource(name))] = true;
  const std::vector<std::string> paths = paths_of_target(call);
  const auto erase = [resources, paths, device = device_parameter(call)](std::vector<policy::Rule>& rules) {
    return erase_limits(rules, resources, [&](const policy::Rule& rule) {
      return std::ranges::count(paths, rule.cgroup) != 0 && rule.match.empty() && (!device || rule.device == *device);
    });
  };
  policy_.edit_saved_limits(erase, [this, call, paths, names, erase](const PolicyKeeper::Edited& edited) {
    call.guard([&] {
      bool changed = outcome_of(edited);
      for (const std::string& path : paths) {
        const Group* group = targets_.find(path);
        if (group == nullptr && !changed && paths.size() == 1)
          throw targets_.no_such_cgroup(path, ", and no limit is saved for it");
        if (auto overrides = group == nullptr ? std::vector<policy::Rule>() : group->overrides; erase(overrides)) {
          changed = true;
          replace_overrides(*group, std::move(overrides));
        }
      }
      if (changed) {
        log_change(call, fmt::format("unset {}: {}", join(paths, " "), names.empty() ? "all keys" : join(names, " ")));
      }
      upkeep_.when_applied([call, changed, cgroup = paths.front()] {
        call.reply({{"cgroup", cgroup}, {"changed", changed}});
      });
    });
  });
}

}  // namespace rdmacg::daemon
