// set and unset.
#include "base/text.h"
#include "cli/common/client.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/limits/set_outcome.h"
#include "cli/limits/typed_limits.h"
#include "policy/reader.h"
#include "policy/warnings.h"

namespace rdmacg::cli {
namespace {

// It may be named by --device or among the words. Empty if the limits are for every device.
std::optional<std::string> device_glob(const std::optional<std::string>& by_option,
                                       const std::optional<std::string>& by_word) {
  if (by_option && by_word && by_option != by_word)
    throw UsageError(fmt::format("both {} and --device {} name the device; give one of them", *by_word, *by_option));
  if (!by_option && !by_word) return std::nullopt;
  return from_bytes(value_or_throw<UsageError>(policy::parse_device_glob(by_word.value_or(by_option.value_or("")))));
}

// Says if the rule names no device of this node, or a share of a table whose size a device does not report.
void warn_about_devices(const policy::Rule& rule) {
  const auto is_share = [](const auto& limit) { return limit && limit->kind == policy::Limit::Kind::share; };
  if (rule.device == "*" && std::ranges::none_of(rule.limits.values, is_share)) return;
  const Json reply = call("Status", {{"run", "none"}});  // only for its devices
  bool has_device = false;
  for (const Json& device : reply.at("devices")) {
    const std::string name = device.at("name");
    if (!glob_matches(rule.device, name)) continue;
    has_device = true;
    PerResource<std::optional<Count>> tables;
    for (const Resource resource : kResources)
      tables[resource] = optional_field<Count>(device.at("tables"), key_of(resource));
    if (const auto problem = policy::share_problem(rule.limits, name, tables)) complain(*problem);
  }
  if (!has_device) complain(fmt::format("no device matches {} yet", rule.device));
}

// What `check` would say of the rule if it were the last of the daemon's policy.
std::vector<std::string> saved_rule_warnings(policy::Rule rule) {
  const policy::Policy files =
      policy::load(to_bytes(describe_daemon().policy), policy::IfMissing::go_on).value_or(policy::Policy{});
  rule.mode = files.mode();
  std::vector<std::string> found = policy::pattern_warnings(rule);
  std::ranges::move(policy::limit_warnings(rule, files), std::back_inserter(found));
  return found;
}

Json limits_json(const TypedLimits& typed) {
  Json json = Json::object();
  for (const Resource resource : kResources) {
    if (const auto& limit = typed.limits[resource]) json[key_of(resource)] = policy::to_string(resource, *limit);
  }
  if (typed.is_rescue) json["all"] = "max";
  return json;
}

}  // namespace

int set(CommandLine& line) {
  Filter target;
  std::optional<std::string> device;
  bool opens_reserve = false;
  bool saves = false;
  std::vector<std::string> words;
  add_job(line, target);
  line.value("--device", "GLOB", device, "Only on devices that match");
  line.flag("--reserve", opens_reserve, "With all=max: let it use the device's reserve too");
  line.flag("--save", saves, "Keep them in a drop-in of the policy");
  line.list("LIMITS", "", words, "CGROUP, unless --job or --pod is given, then KEY=VALUE...").required();
  line.parse({"rdmactl set /user.slice qp=1000 mr=20000", "rdmactl set --job 1234 --device 'mlx5_*' qp=max",
              "rdmactl set --save @slurm-job qp=32/cpu ah=25%", "rdmactl set --job 1234 all=max"});
  take_target(line, words, target);
  const TypedLimits typed = value_or_throw<UsageError>(parse_typed_limits(words));
  device = device_glob(device, typed.device);
  if (opens_reserve && !typed.is_rescue) throw UsageError("--reserve goes only with all=max");

  Json parameters = target.target_parameters();
  parameters.update({{"limits", limits_json(typed)}, {"save", saves}, {"reserve", opens_reserve}});
  if (device) parameters["device"] = *device;
  const Json reply = call("Set", parameters);
  const auto changes = reply.at("limits").get<std::vector<LimitChange>>();
  const policy::Rule rule{.cgroup = text_field(reply, "cgroup"),
                          .device = device.value_or("*"),
                          .limits = typed.is_rescue ? policy::rescue_rule().limits : typed.limits};
  if (line.wants_json()) {
    print_json(reply);
  } else {
    if (saves) print_line("Saved in " + text_field(reply, "saved_to"));
    print_set_changes(changes);
    if (!saves && typed.is_rescue) {
      print_line(
          fmt::format("It has no limit of its own now, and the policy's limits on the cgroups below it are lifted. {}",
                      opens_reserve ? "It may use the reserve." : "This does not open the reserve."));
    } else if (!saves && changes.empty()) {
      print_line("No limit has changed.");
    }
  }
  std::fflush(stdout);

  if (saves && target.job)
    complain("this rule is for that one job, and stays in the file after it; to remove it: rdmactl unset " +
             shell_word(rule.cgroup));
  if (optional_field<bool>(reply, "observed").value_or(false))
    complain("the policy's top-level mode is observe, so this limit is saved but not enforced");
  // Without --save the cgroup exists, so its name cannot be a mistaken pattern.
  try {
    std::ranges::for_each(saves ? saved_rule_warnings(rule) : policy::limit_warnings(rule, {}), complain);
    warn_about_devices(rule);
    if (!saves) warn_of_obstacles(target, rule, changes);
  } catch (const Error& error) {
    complain(fmt::format("the limits are set, but could not be checked for mistakes: {}", error.what()));
  }
  return 0;
}

int unset(CommandLine& line) {
  Filter target;
  std::optional<std::string> device;
  std::vector<std::string> words;
  add_job(line, target);
  line.value("--device", "GLOB", device, "Only what was set for this glob");
  line.list("KEYS", "", words, "CGROUP, unless --job or --pod is given, then the keys; none means all");
  line.parse({"rdmactl unset /user.slice", "rdmactl unset --job 1234 qp"});
  take_target(line, words, target);
  const bool starts_with_device = !words.empty() && looks_like_device(words.front());
  device = device_glob(device, starts_with_device ? std::optional(words.front()) : std::nullopt);
  if (starts_with_device) words.erase(words.begin());
  if (words.size() == 1 && lower_case(words.front()) == "all") words.clear();
  for (std::string& word : words) word = key_of(value_or_throw<UsageError>(policy::parse_resource(word)));

  Json parameters = target.target_parameters();
  if (device) parameters["device"] = *device;
  if (!words.empty()) parameters["keys"] = words;
  const Json reply = call("Unset", parameters);
  if (line.wants_json()) {
    print_json(reply);
  } else if (reply.at("changed") == false) {
    complain("nothing of that was made by set; to lift a limit of the policy, set it to max");
  } else {
    print_line(fmt::format("Removed what set gave {}{}{}.", target.target_name(),
                           words.empty() ? "" : " for " + join(words, ", "), device ? " on " + *device : ""));
  }
  return 0;
}

}  // namespace rdmacg::cli
