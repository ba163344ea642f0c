// The methods that change limits.
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "daemon/control/methods.h"
#include "daemon/io/log.h"
#include "policy/writer.h"

namespace rdmacg::daemon {
namespace {

// Sorts after the drop-ins that people write, so a saved limit outranks them as it did unsaved.
constexpr const char* kSavedFile = "zz-rdmactl.json";

using Keys = PerResource<bool>;

// Takes the keys out of the rules for `cgroup`, and says whether there were any.
bool erase_limits(std::vector<policy::Rule>& rules, const std::string& cgroup, const std::optional<std::string>& device,
                  const Keys& keys) {
  bool changed = false;
  std::erase_if(rules, [&](policy::Rule& rule) {
    if (rule.cgroup != cgroup || (device && rule.device != *device)) return false;
    for (const Resource resource : kResources) {
      if (keys[resource]) changed |= std::exchange(rule.limits[resource], std::nullopt).has_value();
    }
    return rule.limits == policy::LimitSet{} && rule.backstop == policy::LimitSet{} && !rule.terminate_after;
  });
  return changed;
}

void assign_limits(std::vector<policy::Rule>& rules, const policy::Rule& rule) {
  Keys keys;
  for (const Resource resource : kResources) keys[resource] = rule.limits[resource].has_value();
  erase_limits(rules, rule.cgroup, rule.device, keys);
  rules.push_back(rule);
}

class SavedLimits {
 public:
  explicit SavedLimits(Node& node) : node_(node), folder_(policy::drop_in_folder(node.options.policy_path)) {
    file_.path = fmt::format("{}/{}", folder_, kSavedFile);
    if (access(file_.path.c_str(), F_OK) == 0) file_ = valid(policy::read_policy_file(file_.path));
  }

  [[nodiscard]] std::vector<policy::Rule>& rules() { return file_.rules; }
  [[nodiscard]] const std::string& path() const { return file_.path; }

  // Swaps this one file in the running policy: edits to the others wait for a reload.
  void commit() {
    const std::string text = policy::to_json_text(file_);
    policy::File saved = valid(policy::parse_file(text, file_.path));
    std::error_code ignored;
    std::filesystem::create_directories(folder_, ignored);
    const Result<> written =
        file_.rules.empty() && text == policy::to_json_text({}) ? remove() : replace_file(file_.path, text, 0644);
    if (!written) throw call_error("Failed", from_bytes(written.error()));

    policy::Policy policy = node_.rulebook.policy();
    if (policy.mode() == policy::Mode::observe) {
      for (policy::Rule& rule : saved.rules) rule.mode = policy::Mode::observe;
    }
    std::erase_if(policy.files, [&](const policy::File& file) { return file.path == file_.path; });
    const auto later = [&](const policy::File& file) {
      return file.path.starts_with(folder_ + "/") && file.path > file_.path;
    };
    policy.files.insert(std::ranges::find_if(policy.files, later), std::move(saved));
    node_.enforce(std::move(policy));
  }

 private:
  [[nodiscard]] Result<> remove() const {
    if (unlink(file_.path.c_str()) != 0) return system_failure("cannot remove {}", file_.path);
    return {};
  }

  Node& node_;
  std::string folder_;
  policy::File file_;
};

struct Target {
  std::string cgroup;
  Group* group;  // null if no cgroup has that name now
};

Target find_target(Node& node, const Call& call) {
  if (const auto cgroup = cgroup_parameter(call)) return {*cgroup, node.tree.find(*cgroup)};
  Group* job = target_group(node, call);
  if (job == nullptr) throw invalid_parameter("cgroup");
  return {job->path, job};
}

std::optional<std::string> device_parameter(const Call& call) {
  const auto device = parameter<std::string>(call, "device");
  return device ? std::optional(valid(policy::parse_device_glob(*device))) : std::nullopt;
}

CallError no_such_cgroup(const Node& node, const std::string& cgroup, std::string_view advice) {
  return call_error("NotFound",
                    fmt::format("there is no cgroup {} in {}{}", cgroup, from_bytes(node.hierarchy.mount()), advice));
}

void apply_overrides(Node& node, Group& group) {
  node.tree.apply_rules(group);
  node.state.save(group);
}

}  // namespace

void set_limits(Node& node, const Call& call) {
  std::vector<std::string> assignments;
  for (const auto& [key, value] :
       parameter<std::map<std::string, std::string>>(call, "limits").value_or(std::map<std::string, std::string>())) {
    assignments.push_back(fmt::format("{}={}", key, value));
  }
  if (assignments.empty()) throw invalid_parameter("limits");
  const Target target = find_target(node, call);
  const policy::Rule rule{.cgroup = target.cgroup,
                          .device = device_parameter(call).value_or("*"),
                          .limits = valid(policy::parse_assignments(assignments)),
                          .source = "rdmactl set"};

  std::string saved_to;
  if (parameter<bool>(call, "save").value_or(false)) {
    if (valid(policy::parse_cgroup_pattern(rule.cgroup)) != rule.cgroup ||
        (target.group != nullptr && contains(rule.cgroup, "*"))) {
      throw call_error("Invalid",
                       fmt::format("a policy file cannot name {} alone; set it without --save", rule.cgroup));
    }
    SavedLimits saved(node);
    assign_limits(saved.rules(), rule);
    saved.commit();
    saved_to = from_bytes(saved.path());
  } else if (target.group == nullptr) {
    throw no_such_cgroup(node, target.cgroup, "; --save writes a rule for cgroups to come");
  }
  if (target.group != nullptr) {
    assign_limits(target.group->overrides, rule);
    apply_overrides(node, *target.group);
  }
  log(LOG_NOTICE, fmt::format("process {} set {} on device {}: {}", call.peer.pid, rule.cgroup, rule.device,
                              join(policy::to_assignments(rule.limits), " ")));
  call.reply({{"cgroup", target.cgroup}, {"saved_to", or_null(saved_to)}});
}

void unset_limits(Node& node, const Call& call) {
  const auto names = parameter<std::vector<std::string>>(call, "keys").value_or(std::vector<std::string>());
  Keys keys;
  keys.values.fill(names.empty());
  for (const std::string& name : names) keys[valid(policy::parse_resource(name))] = true;
  const Target target = find_target(node, call);
  const auto device = device_parameter(call);

  SavedLimits saved(node);
  bool changed = erase_limits(saved.rules(), target.cgroup, device, keys);
  if (changed) saved.commit();
  if (target.group == nullptr && !changed) throw no_such_cgroup(node, target.cgroup, ", and no limit is saved for it");
  if (target.group != nullptr && erase_limits(target.group->overrides, target.cgroup, device, keys)) {
    changed = true;
    apply_overrides(node, *target.group);
  }
  if (changed)
    log(LOG_NOTICE, fmt::format("process {} unset {}: {}", call.peer.pid, target.cgroup,
                                names.empty() ? "all keys" : join(names, " ")));
  call.reply({{"cgroup", target.cgroup}, {"changed", changed}});
}

void reload(Node& node, const Call& call) {
  if (const auto done = node.reload(); !done)
    throw call_error("Invalid", done.error() + "; the running policy stays in force");
  call.reply({{"rules", node.rulebook.rules().size()}});
}

}  // namespace rdmacg::daemon
