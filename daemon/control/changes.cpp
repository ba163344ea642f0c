#include "daemon/control/changes.h"

#include "base/text.h"
#include "daemon/groups/overrides.h"
#include "daemon/io/log.h"

namespace rdmacg::daemon {
namespace {

std::optional<std::string> device_parameter(const Call& call) {
  const auto device = parameter<std::string>(call, "device");
  return device ? std::optional(valid(policy::parse_device_glob(*device))) : std::nullopt;
}

policy::LimitSet limits_parameter(const Call& call) {
  using Limits = std::map<std::string, std::string>;
  std::vector<std::string> assignments;
  for (const auto& [key, value] : parameter<Limits>(call, "limits").value_or(Limits())) {
    assignments.push_back(fmt::format("{}={}", key, value));
  }
  if (assignments.empty()) throw invalid_parameter("limits");
  return valid(policy::parse_assignments(assignments));
}

// Whether the file has changed.
bool outcome_of(const PolicyKeeper::Edited& edited) {
  if (!edited) throw call_error(edited.error().is_invalid ? "Invalid" : "Failed", edited.error().message);
  return *edited;
}

void log_set(const Call& call, const policy::Rule& rule) {
  log(LOG_NOTICE, fmt::format("process {} set {} on device {}: {}", call.peer.pid, rule.cgroup, rule.device,
                              join(policy::to_assignments(rule.limits), " ")));
}

}  // namespace

std::string Changes::path_of_target(const Call& call) const {
  if (const auto cgroup = cgroup_parameter(call)) return *cgroup;
  const Group* job = targets_.live_group(call);
  if (job == nullptr) throw invalid_parameter("cgroup");
  return job->path;
}

void Changes::set(const Call& call) const {
  policy::Rule rule{.limits = limits_parameter(call)};
  rule.cgroup = path_of_target(call);
  rule.device = device_parameter(call).value_or("*");
  if (parameter<bool>(call, "save").value_or(false)) return save(call, rule);

  const Group* group = targets_.find(rule.cgroup);
  if (group == nullptr) throw targets_.no_such_cgroup(rule.cgroup, "; --save writes a rule for cgroups to come");
  std::vector<policy::Rule> overrides = group->overrides;
  assign_limits(overrides, rule);
  upkeep_.apply_overrides(*group, std::move(overrides));
  log_set(call, rule);
  call.reply({{"cgroup", rule.cgroup}, {"saved_to", nullptr}});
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
    if (is_lifted && !tree_.rulebook()->backstop_rules().empty()) saved.backstop[key] = rule.limits[key];
  }
  const auto edit = [saved](std::vector<policy::Rule>& rules) {
    assign_limits(rules, saved);
    return true;
  };
  policy_.edit_saved_limits(edit, [this, call, rule](const PolicyKeeper::Edited& edited) {
    call.guard([&] {
      outcome_of(edited);
      // What was set without --save outranks any file, but the later command must win.
      std::vector<std::string> names;
      for (const Device* device : devices_.listed()) names.push_back(device->name);
      const Group* group = targets_.find(rule.cgroup);
      if (auto overrides = group == nullptr ? std::vector<policy::Rule>() : group->overrides;
          give_way(overrides, rule, names)) {
        upkeep_.apply_overrides(*group, std::move(overrides));
      }
      log_set(call, rule);
      call.reply({{"cgroup", rule.cgroup},
                  {"saved_to", from_bytes(saved_limits_path(policy_.place()))},
                  {"observed", tree_.rulebook()->policy().mode() == policy::Mode::observe}});
    });
  });
}

void Changes::unset(const Call& call) const {
  const auto names = parameter<std::vector<std::string>>(call, "keys").value_or(std::vector<std::string>());
  ResourceSet resources;
  resources.values.fill(names.empty());
  for (const std::string& name : names) resources[valid(policy::parse_resource(name))] = true;
  const std::string cgroup = path_of_target(call);
  const auto erase = [resources, cgroup, device = device_parameter(call)](std::vector<policy::Rule>& rules) {
    return erase_limits(rules, resources, [&](const policy::Rule& rule) {
      return rule.cgroup == cgroup && (!device || rule.device == *device);
    });
  };
  policy_.edit_saved_limits(erase, [this, call, cgroup, names, erase](const PolicyKeeper::Edited& edited) {
    call.guard([&] {
      bool changed = outcome_of(edited);
      const Group* group = targets_.find(cgroup);
      if (group == nullptr && !changed) throw targets_.no_such_cgroup(cgroup, ", and no limit is saved for it");
      if (auto overrides = group == nullptr ? std::vector<policy::Rule>() : group->overrides; erase(overrides)) {
        changed = true;
        upkeep_.apply_overrides(*group, std::move(overrides));
      }
      if (changed) {
        log(LOG_NOTICE, fmt::format("process {} unset {}: {}", call.peer.pid, cgroup,
                                    names.empty() ? "all keys" : join(names, " ")));
      }
      call.reply({{"cgroup", cgroup}, {"changed", changed}});
    });
  });
}

void Changes::reload(const Call& call) const {
  policy_.reload([this, call](const Result<>& done) {
    done ? call.reply({{"rules", tree_.rulebook()->rules().size()}}) : call.fail(call_error("Invalid", done.error()));
  });
}

}  // namespace rdmacg::daemon
