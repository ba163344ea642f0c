// set, unset, check and reload.
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "policy/reader.h"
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
  Json parameters = target_parameters(arguments);
  if (arguments.device) {
    const auto device = policy::parse_device_glob(*arguments.device);
    if (!device) throw Failure("--device: " + device.error(), kExitUsage);
    parameters["device"] = from_bytes(*device);
  }
  return parameters;
}

// A share of a table whose size the device does not know comes to no limit.
void warn_of_empty_shares(const policy::LimitSet& limits, const Arguments& arguments) {
  const auto is_share = [](const auto& limit) { return limit && limit->kind == policy::Limit::Kind::share; };
  if (!arguments.device && std::ranges::none_of(limits.values, is_share)) return;
  const Json reply = call("Status");
  bool has_device = false;
  for (const Json& device : reply.at("devices")) {
    const std::string name = device.at("name");
    if (!glob_matches(arguments.device.value_or("*"), name)) continue;
    has_device = true;
    PerResource<std::optional<Count>> tables;
    for (const Resource resource : kResources)
      tables[resource] = optional_field<Count>(device.at("tables"), key_of(resource));
    if (const auto problem = policy::share_problem(limits, name, tables)) print_line("rdmactl: " + *problem, stderr);
  }
  if (!has_device) print_line(fmt::format("rdmactl: no device matches {} yet", arguments.device.value_or("*")), stderr);
}

}  // namespace

int set(const Arguments& arguments) {
  Arguments rest = arguments;
  Json parameters = take_target(rest);
  if (rest.words.empty()) throw Failure("give at least one KEY=VALUE, such as qp=64", kExitUsage);
  const auto limits = policy::parse_assignments(rest.words);
  if (!limits) throw Failure(limits.error(), kExitUsage);
  for (const Resource resource : kResources) {
    if (const auto& limit = (*limits)[resource])
      parameters["limits"][key_of(resource)] = policy::to_string(resource, *limit);
  }
  parameters["save"] = arguments.save;
  const Json reply = call("Set", parameters);
  warn_of_empty_shares(*limits, arguments);
  if (arguments.json) {
    print_json(reply);
  } else if (arguments.save) {
    print_line("Saved in " + text_field(reply, "saved_to"));
  }
  return 0;
}

int unset(const Arguments& arguments) {
  Arguments rest = arguments;
  Json parameters = take_target(rest);
  for (const std::string& word : rest.words) {
    const auto resource = policy::parse_resource(word);
    if (!resource) throw Failure(resource.error(), kExitUsage);
    parameters["keys"].push_back(key_of(*resource));
  }
  const Json reply = call("Unset", parameters);
  if (arguments.json) {
    print_json(reply);
  } else if (reply.at("changed") == false) {
    print_line("rdmactl: nothing of that was made by set; to lift a limit of the policy, set it to max", stderr);
  }
  return 0;
}

int check(const Arguments& arguments) {
  const std::string path = arguments.file.value_or(policy::kDefaultPolicyPath);
  auto loaded = policy::load(path, arguments.file ? policy::IfMissing::fail : policy::IfMissing::go_on);
  if (!loaded) {
    if (arguments.json) print_json({{"ok", false}, {"error", from_bytes(to_bytes(loaded.error()))}});
    print_line(loaded.error(), stderr);
    return kExitProblem;
  }
  if (arguments.json) {
    print_json({{"ok", true}, {"policy", Json::parse(policy::to_json_text(loaded->merged()))}});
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
  const Json reply = call("Reload");
  const Count rules = reply.at("rules");
  arguments.json ? print_json(reply) : print_line(fmt::format("Reloaded: {} rule{}.", rules, rules == 1 ? "" : "s"));
  return 0;
}

}  // namespace rdmacg::cli
