// set, unset, check and reload.
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "host/rdma_controller.h"
#include "policy/reader.h"
#include "policy/typed_limits.h"
#include "policy/warnings.h"
#include "policy/writer.h"

namespace rdmacg::cli {
namespace {

// The first word is the cgroup, unless --job stands for it. Leaves the rest in `words`.
Json take_target(Arguments& arguments) {
  if (!arguments.job) {
    if (arguments.words.empty() ||
        (contains(arguments.words.front(), "=") && !arguments.words.front().starts_with('/'))) {
      throw Failure("name a cgroup first, or give --job", kExitUsage);
    }
    arguments.cgroup = arguments.words.front();
    arguments.words.erase(arguments.words.begin());
  }
  return target_parameters(arguments);
}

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

std::vector<std::string> print_warnings(const std::string& path, const policy::Policy& policy) {
  std::vector<std::string> warnings = policy::warnings(policy);
  std::ranges::move(policy::misnamed_drop_ins(path), std::back_inserter(warnings));
  if (!host::kernel_frees_rdma_pools()) {
    std::ranges::move(policy::unsafe_kernel_warnings(policy), std::back_inserter(warnings));
  }
  for (const std::string& warning : warnings) print_line(warning, stderr);
  return warnings;
}

std::string daemons_policy_path() { return to_bytes(text_field(call("Describe"), "policy")); }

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
  parameters["save"] = arguments.save;
  const Json reply = call("Set", parameters);
  if (arguments.json) {
    print_json(reply);
  } else if (arguments.save) {
    print_line("Saved in " + text_field(reply, "saved_to"));
  }

  if (optional_field<bool>(reply, "observed").value_or(false)) {
    complain("the policy's top-level mode is observe, so this limit is saved but not enforced");
  }
  const policy::Rule rule{
      .cgroup = text_field(reply, "cgroup"), .device = device.value_or("*"), .limits = typed->limits};
  // Without --save the cgroup exists, so its name cannot be a mistaken pattern.
  try {
    std::ranges::for_each(arguments.save ? saved_rule_warnings(rule) : policy::limit_warnings(rule, {}), complain);
    warn_about_devices(rule);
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

int check(const Arguments& arguments) {
  const std::string path = arguments.file.value_or(policy::kDefaultPolicyPath);
  const auto loaded = policy::load(path, arguments.file ? policy::IfMissing::fail : policy::IfMissing::go_on);
  if (!loaded) {
    if (arguments.json) print_json({{"ok", false}, {"error", from_bytes(to_bytes(loaded.error()))}});
    print_line(loaded.error(), stderr);
    return kExitProblem;
  }
  const std::vector<std::string> warnings = print_warnings(path, *loaded);
  if (arguments.json) {
    print_json({{"ok", true}, {"policy", Json::parse(policy::to_file_text(loaded->merged()))}, {"warnings", warnings}});
  } else if (loaded->files.empty()) {
    print_line(fmt::format("There is no {}, so everything is counted and nothing is limited.", path));
  } else {
    for (const policy::File& file : loaded->files) {
      print_line(fmt::format("{}: ok, {} rule{}", file.path, file.rules.size(), file.rules.size() == 1 ? "" : "s"));
    }
  }
  return 0;
}

int reload(const Arguments& arguments) {
  const std::string path = daemons_policy_path();
  const Json reply = call("Reload");
  if (const auto files = policy::load(path, policy::IfMissing::go_on)) print_warnings(path, *files);
  const Count rules = reply.at("rules");
  arguments.json ? print_json(reply) : print_line(fmt::format("Reloaded: {} rule{}.", rules, rules == 1 ? "" : "s"));
  return 0;
}

}  // namespace rdmacg::cli
