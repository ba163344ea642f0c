// set and unset.
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "cli/set_outcome.h"
#include "policy/reader.h"
#include "policy/typed_limits.h"
#include "policy/warnings.h"

namespace rdmacg::cli {
namespace {

void take_device(Arguments& arguments, const std::string& device) {
  if (arguments.device && *arguments.device != device)
    throw Failure(fmt::format("both {} and --device {} name the device; give one of them", device, *arguments.device),
                  kExitUsage);
  arguments.device = device;
}

// Empty if the limits are for every device.
std::optional<std::string> device_glob(const Arguments& arguments) {
  if (!arguments.device) return std::nullopt;
  const auto device = policy::parse_device_glob(*arguments.device);
  if (!device) throw Failure("--device: " + device.error(), kExitUsage);
  return from_bytes(*device);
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
  const policy::Policy files = policy::load(daemons_policy_path(), policy::IfMissing::go_on).value_or(policy::Policy{});
  rule.mode = files.mode();
  std::vector<std::string> found = policy::pattern_warnings(rule);
  std::ranges::move(policy::limit_warnings(rule, files), std::back_inserter(found));
  return found;
}

}  // namespace

int set(const Arguments& arguments) {
  Arguments rest = arguments;
  Json parameters = take_target(rest);
  const auto typed = policy::parse_typed_limits(rest.words);
  if (!typed) throw Failure(typed.error(), kExitUsage);
  if (typed->device) take_device(rest, *typed->device);
  const auto device = device_glob(rest);
  if (device) parameters["device"] = *device;
  for (const Resource resource : kResources) {
    if (const auto& limit = typed->limits[resource])
      parameters["limits"][key_of(resource)] = policy::to_string(resource, *limit);
  }
  if (typed->is_rescue) parameters["limits"]["all"] = "max";
  if (arguments.reserve && !typed->is_rescue) throw Failure("--reserve goes only with all=max", kExitUsage);
  if (arguments.reserve) parameters["reserve"] = true;
  parameters["save"] = arguments.save;
  const Json reply = call("Set", parameters);
  if (arguments.json) {
    print_json(reply);
  } else {
    if (arguments.save) print_line("Saved in " + text_field(reply, "saved_to"));
    print_what_set_changed(arguments, typed->is_rescue, reply);
  }
  std::fflush(stdout);
  if (arguments.save && arguments.job) {
    complain(
        fmt::format("this rule is for that one job, and stays in the file after it; to remove it: rdmactl unset {}",
                    shell_word(text_field(reply, "cgroup"))));
  }

  if (optional_field<bool>(reply, "observed").value_or(false)) {
    complain("the policy's top-level mode is observe, so this limit is saved but not enforced");
  }
  const policy::Rule rule{.cgroup = text_field(reply, "cgroup"),
                          .device = device.value_or("*"),
                          .limits = typed->is_rescue ? policy::rescue_rule().limits : typed->limits};
  // Without --save the cgroup exists, so its name cannot be a mistaken pattern.
  try {
    std::ranges::for_each(arguments.save ? saved_rule_warnings(rule) : policy::limit_warnings(rule, {}), complain);
    warn_about_devices(rule);
    if (!arguments.save) warn_of_obstacles(rest, rule, reply);
  } catch (const Failure& failure) {
    complain(fmt::format("the limits are set, but could not be checked for mistakes: {}", failure.what()));
  }
  return 0;
}

int unset(const Arguments& arguments) {
  Arguments rest = arguments;
  Json parameters = take_target(rest);
  if (!rest.words.empty() && policy::looks_like_device(rest.words.front())) {
    take_device(rest, rest.words.front());
    rest.words.erase(rest.words.begin());
  }
  if (const auto device = device_glob(rest)) parameters["device"] = *device;
  if (rest.words.size() == 1 && lower_case(rest.words.front()) == "all") rest.words.clear();
  for (const std::string& word : rest.words) {
    const auto resource = policy::parse_resource(word);
    if (!resource) throw Failure(resource.error(), kExitUsage);
    parameters["keys"].push_back(key_of(*resource));
  }
  const Json reply = call("Unset", parameters);
  if (arguments.json) {
    print_json(reply);
  } else if (reply.at("changed") == false) {
    complain("nothing of that was made by set; to lift a limit of the policy, set it to max");
  }
  return 0;
}

}  // namespace rdmacg::cli
