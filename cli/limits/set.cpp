// set and unset.
#include "base/text.h"
#include "cli/common/client.h"
#include "cli/common/groups.h"
#include "cli/common/login.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/limits/set_outcome.h"
#include "cli/limits/typed_limits.h"
#include "cli/records/relay.h"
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
  const auto is_share = [](policy::Limit::Kind kind) { return kind == policy::Limit::Kind::share; };
  if (rule.device == "*" && !policy::has_limit(rule.limits, is_share)) return;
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

struct SetOptions {
  std::optional<std::string> device;
  bool opens_reserve;
  bool saves;
  bool is_json;
};

Json set_limits(const Filter& target, const TypedLimits& typed, const SetOptions& options) {
  const auto& [device, opens_reserve, saves, is_json] = options;
  Json parameters = target.target_parameters();
  parameters.update(
      {{"limits", limits_json(typed)}, {"save", saves}, {"reserve", opens_reserve}, {"by", login_user()}});
  if (device) parameters["device"] = *device;
  Json reply = call("Set", parameters);
  const auto changes = reply.at("limits").get<std::vector<LimitChange>>();
  const policy::Rule rule{.cgroup = text_field(reply, "cgroup"),
                          .device = device.value_or("*"),
                          .limits = typed.is_rescue ? policy::rescue_rule().limits : typed.limits};
  if (!is_json) {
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
  return reply;
}

void add_one_or_users(CommandLine& line, Filter& target) {
  add_job(line, target);
  add_user(line, target, "Each job that this user has running").excludes({"--job", "--pod"});
}

// No cgroup holds all the jobs of a user, so each is a target of its own.
int for_each_target(const Filter& target, bool as_json, const std::function<Json(const Filter&)>& change) {
  if (!target.uid) {
    if (const Json reply = change(target); as_json) print_json(reply);
    return 0;
  }
  const std::string user = user_name(*target.uid);
  std::vector<Filter> jobs;
  each_live_group({}, [&](const model::GroupReport& group) {
    if (group.kind == model::GroupKind::job && owner_of(group) == user) jobs.push_back({.job = group.job.label()});
  });
  Json replies = Json::array();
  for (const Filter& job : jobs) {
    try {
      replies.push_back(change(job));
    } catch (const DaemonError& error) {
      if (error.kind != DaemonError::Kind::not_found) throw;  // else it has just ended
    }
  }
  // No failure, since that is so on most nodes of a -w.
  if (replies.empty())
    complain(fmt::format("{} has no job here that has used RDMA or has a limit; nothing has changed", user));
  if (as_json) print_json({{"jobs", replies}});
  return 0;
}

}  // namespace

int set(CommandLine& line) {
  Filter target;
  std::optional<std::string> device;
  bool opens_reserve = false;
  bool saves = false;
  std::vector<std::string> words;
  Sources sources;
  add_one_or_users(line, target);
  add_nodes(line, sources);
  line.value("--device", "GLOB", device, "Only on devices that match");
  line.flag("--reserve", opens_reserve, "With all=max: let it use the device's reserve too");
  line.flag("--save", saves, "Keep them in a drop-in of the policy").excludes({"--user"});
  line.list("LIMITS", "", words, "CGROUP, unless --job, --pod or --user is given, then KEY=VALUE...").required();
  line.parse({"rdmactl set /user.slice qp=1000 mr=20000", "rdmactl set --job 1234 --device 'mlx5_*' qp=max",
              "rdmactl set --save @slurm-job qp=32/cpu ah=25%", "rdmactl set --job 1234 all=max"});
  take_target(line, words, target);
  const TypedLimits typed = value_or_throw<UsageError>(parse_typed_limits(words));
  device = device_glob(device, typed.device);
  if (opens_reserve && !typed.is_rescue) throw UsageError("--reserve goes only with all=max");

  if (sources.nodes) return relay(line, sources, Relayed::change);
  return for_each_target(target, line.wants_json(), [&](const Filter& each) {
    return set_limits(each, typed, {device, opens_reserve, saves, line.wants_json()});
  });
}

int unset(CommandLine& line) {
  Filter target;
  std::optional<std::string> device;
  std::vector<std::string> words;
  Sources sources;
  add_one_or_users(line, target);
  add_nodes(line, sources);
  line.value("--device", "GLOB", device, "Only what was set for this glob");
  line.list("KEYS", "", words, "CGROUP, unless --job, --pod or --user is given, then the keys; none means all");
  line.parse({"rdmactl unset /user.slice", "rdmactl unset --job 1234 qp"});
  take_target(line, words, target);
  const bool starts_with_device = !words.empty() && looks_like_device(words.front());
  device = device_glob(device, starts_with_device ? std::optional(words.front()) : std::nullopt);
  if (starts_with_device) words.erase(words.begin());
  if (words.size() == 1 && lower_case(words.front()) == "all") words.clear();
  for (std::string& word : words) word = key_of(value_or_throw<UsageError>(policy::parse_resource(word)));

  if (sources.nodes) return relay(line, sources, Relayed::change);
  return for_each_target(target, line.wants_json(), [&](const Filter& each) {
    Json parameters = each.target_parameters();
    parameters["by"] = login_user();
    if (device) parameters["device"] = *device;
    if (!words.empty()) parameters["keys"] = words;
    Json reply = call("Unset", parameters);
    if (line.wants_json()) return reply;
    if (reply.at("changed") == false) {
      complain("nothing of that was made by set; to lift a limit of the policy, set it to max");
    } else {
      print_line(fmt::format("Removed what set gave {}{}{}.", each.target_name(),
                             words.empty() ? "" : " for " + join(words, ", "), device ? " on " + *device : ""));
    }
    return reply;
  });
}

}  // namespace rdmacg::cli
