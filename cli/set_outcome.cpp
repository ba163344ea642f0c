#include "cli/set_outcome.h"

#include <set>

#include "base/text.h"
#include "cli/client.h"
#include "cli/devices.h"
#include "cli/output.h"
#include "model/json_fields.h"

namespace rdmacg::cli {
namespace {

std::string subject_of(const Json& change) {
  const model::JobName job = model::job_fields(change);
  return job.empty() ? text_field(change, "cgroup") : "job " + job.shown();
}

// Whether the rule was meant to give it room. Nobody wants to hear how to lift a limit that they have lowered.
bool is_relieved(const policy::Rule& rule, const Json& reply, const std::string& device, Resource resource) {
  const auto is_lowered = [&](const Json& change) {
    return change.at("device") == device && change.at("resource") == key_of(resource) &&
           optional_field<Count>(change, "after").value_or(kMaxCount) <
               optional_field<Count>(change, "before").value_or(kMaxCount);
  };
  const Json changes = reply.value("limits", Json::array());
  return rule.limits[resource] && glob_matches(rule.device, device) &&
         std::none_of(changes.begin(), changes.end(), is_lowered);
}

void warn_of_full_limits(const policy::Rule& rule, const Json& reply, const Json& explanation) {
  for (const Json& limit : explanation.at("limits")) {
    const Resource resource = model::resource_field(limit, "resource");
    const std::string device = limit.at("device");
    const std::string cgroup = limit.at("cgroup");
    const std::string origin = limit.at("origin");
    const std::string kind = limit.at("kind");
    const bool is_just_set = cgroup == rule.cgroup && origin == "set" && rule.limits[resource];
    // Each kind of object counts in hca_object too.
    const bool is_meant = std::ranges::any_of(kResources, [&](Resource each) {
      return (each == resource || (resource == Resource::hca_object && is_kind(each))) &&
             is_relieved(rule, reply, device, each);
    });
    if (is_just_set || !is_meant || (kind != "limit" && kind != "backstop") || limit.at("held") < limit.at("value"))
      continue;
    complain(fmt::format("{} on {} is still refused, by {}", key_of(resource), device,
                         origin == "rdma.max" ? fmt::format("the rdma.max of {}, which rdmacg did not write", cgroup)
                                              : fmt::format("a limit of {}; to lift that: rdmactl set {} {}=max",
                                                            cgroup, shell_word(cgroup), key_of(resource))));
  }
}

// A job that has failed and freed what it held will fail again, so a table that is nearly full is in its way too.
void warn_of_full_table(const Arguments& arguments, const std::string& cgroup, const model::DeviceUse& device,
                        Resource resource, bool may_use_reserve) {
  const model::TableUse& table = device.tables[resource];
  const Count reserve = may_use_reserve ? 0 : table.reserve;
  const Count size = table.size().value_or(0);
  const Count open = size - std::min(size, reserve);
  if (size == 0 || !model::is_nearly_full(table.used, open)) return;
  complain(
      fmt::format("{} has {} {}{}, and no limit changes that", device.name,
                  table.used >= open ? "no room for more" : fmt::format("room for only {} more", open - table.used),
                  key_of(resource), reserve == 0 ? "" : " outside its reserve"));
  const auto& holders = device.holders[resource];
  const auto& largest = holders.empty() ? std::nullopt : holders.front().identity;
  if (largest && cgroup != "/" && !(largest->cgroup + "/").starts_with(cgroup + "/")) {
    complain(fmt::format("still in the way: {}; only its end frees them", holder_text(resource, holders.front())));
  } else if (reserve != 0) {
    complain(fmt::format("to let it take what is kept for storage: rdmactl set {} all=max --reserve",
                         arguments.job ? "--job " + shell_word(*arguments.job) : shell_word(cgroup)));
  }
}

}  // namespace

void print_what_set_changed(const Arguments& arguments, bool is_rescue, const Json& reply) {
  // A daemon that runs on from before an upgrade does not tell.
  if (!reply.contains("limits")) return;
  // Devices mostly have the same limits, which are then one line.
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> devices_by_change;
  std::vector<std::string> overdrawn;
  for (const Json& change : reply.at("limits")) {
    const Resource resource = model::resource_field(change, "resource");
    const auto amount = [&](const char* key) {
      return change.at(key).is_null() ? "max" : amount_text(resource, change.at(key).get<Count>());
    };
    const std::string kind = change.at("kind");
    devices_by_change[{subject_of(change), fmt::format("{}{} from {} to {}", kind == "limit" ? "" : kind + " ",
                                                       key_of(resource), amount("before"), amount("after"))}]
        .push_back(change.at("device"));
    if (kind == "limit" && !change.at("after").is_null() && change.at("held") > change.at("after")) {
      overdrawn.push_back(fmt::format(
          "Nothing is freed: {} keeps the {} {} that it holds on {}, and gets no more until it is below {}. To free "
          "them, end it.",
          subject_of(change), amount("held"), key_of(resource), text_field(change, "device"), amount("after")));
    }
  }
  for (const auto& [change, devices] : devices_by_change)
    print_line(fmt::format("{}: {} on {}", change.first, change.second, join(devices, ", ")));
  for (const std::string& line : overdrawn) print_line(line);
  if (arguments.save) return;
  if (is_rescue) {
    print_line(
        fmt::format("It has no limit of its own now, and the policy's limits on the cgroups below it are lifted. {}",
                    arguments.reserve ? "It may use the reserve." : "This does not open the reserve."));
  } else if (devices_by_change.empty()) {
    print_line("No limit has changed.");
  }
}

void warn_of_obstacles(const Arguments& arguments, const policy::Rule& rule, const Json& reply) {
  const Json explained = call("Explain", target_parameters(arguments));
  if (explained.at("disabled") == true) return warn_of_disabled_limits();
  if (explained.at("cgroups").empty()) return;
  const Json& explanation = explained.at("cgroups").at(0);
  warn_of_full_limits(rule, reply, explanation);
  const auto with_reserve = explanation.at("may_use_reserve").get<std::set<std::string>>();
  for (const model::DeviceUse& device : device_uses()) {
    for (const Resource resource : kResources) {
      if (is_relieved(rule, reply, device.name, resource))
        warn_of_full_table(arguments, rule.cgroup, device, resource, with_reserve.contains(device.name));
    }
  }
}

}  // namespace rdmacg::cli
