#include "cli/limits/set_outcome.h"

#include <set>

#include "cli/common/client.h"
#include "cli/common/device_text.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"

namespace rdmacg::cli {
namespace {

// Whether the rule was meant to give it room. Nobody wants to hear how to lift a limit that they have lowered.
bool is_relieved(const policy::Rule& rule, const std::vector<LimitChange>& changes, const std::string& device,
                 Resource resource) {
  const auto is_lowered = [&](const LimitChange& change) {
    return change.device == device && change.resource == resource &&
           change.after.value_or(kMaxCount) < change.before.value_or(kMaxCount);
  };
  return rule.limits[resource] && glob_matches(rule.device, device) && std::ranges::none_of(changes, is_lowered);
}

void warn_of_full_limits(const policy::Rule& rule, const std::vector<LimitChange>& changes, const Json& explanation) {
  for (const BindingLimit& limit : limits_of(explanation)) {
    const bool is_just_set = limit.cgroup == rule.cgroup && limit.origin == "set" && rule.limits[limit.resource];
    // Each kind of object counts in hca_object too.
    const bool is_meant = std::ranges::any_of(kResources, [&](Resource each) {
      return (each == limit.resource || (limit.resource == Resource::hca_object && is_kind(each))) &&
             is_relieved(rule, changes, limit.device, each);
    });
    const bool is_full =
        (limit.kind == LimitKind::limit || limit.kind == LimitKind::backstop) && limit.held >= limit.value;
    if (is_just_set || !is_meant || !is_full) continue;
    const char* key = key_of(limit.resource);
    complain(fmt::format("{} on {} is still refused, by {}", key, limit.device,
                         limit.origin == "rdma.max"
                             ? fmt::format("the rdma.max of {}, which rdmacg did not write", limit.cgroup)
                             : fmt::format("a limit of {}; to lift that: rdmactl set {} {}=max", limit.cgroup,
                                           shell_word(limit.cgroup), key)));
  }
}

// Says how far it can get, if others have taken the pool.
void warn_of_empty_pool(const Json& explanation, const model::DeviceUse& device, Resource resource) {
  const model::Pool pool = device.tables[resource].pool.value_or(model::Pool());
  if (!model::is_nearly_full(pool.used, pool.size)) return;
  for (const BindingLimit& limit : limits_of(explanation)) {
    if (limit.kind != LimitKind::guarantee || limit.device != device.name || limit.resource != resource) continue;
    complain(fmt::format("it can get {} more {} on {}, since the common pool has {} left",
                         amount_text(resource, limit.room), key_of(resource), device.name,
                         amount_text(resource, pool.room())));
  }
  const auto& largest = pool.holders.empty() ? std::nullopt : pool.holders.front().identity;
  if (largest && !is_within(largest->cgroup, text_field(explanation, "cgroup")))
    complain(fmt::format("in the pool are {}; to free them: {}", holder_text(resource, pool.holders.front()),
                         ending_command(*largest)));
}

// A job that has failed and freed what it held will fail again, so a table that is nearly full is in its way too.
void warn_of_full_table(const Filter& target, const Json& explanation, const model::DeviceUse& device,
                        Resource resource, bool may_use_reserve) {
  const std::string cgroup = explanation.at("cgroup");
  const model::TableUse& table = device.tables[resource];
  if (table.pool && !table.pool->is_observed && !may_use_reserve)
    return warn_of_empty_pool(explanation, device, resource);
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
  if (largest && !is_within(largest->cgroup, cgroup)) {
    complain(fmt::format("still in the way: {}; only its end frees them", holder_text(resource, holders.front())));
  } else if (reserve != 0) {
    complain(fmt::format("to let it take what is kept for storage: rdmactl set {} all=max --reserve",
                         target_words(target.job.value_or(""), cgroup)));
  }
}

}  // namespace

void print_set_changes(const std::vector<LimitChange>& changes) {
  const auto amount = [](const LimitChange& change, std::optional<Count> limit) {
    return limit ? amount_text(change.resource, limit) : "max";
  };
  // Devices mostly have the same limits, which are then one line.
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> devices_by_change;
  for (const LimitChange& change : changes) {
    const std::string text = fmt::format(
        "{}{} from {} to {}", change.kind == LimitKind::limit ? "" : name_of(change.kind) + std::string(" "),
        key_of(change.resource), amount(change, change.before), amount(change, change.after));
    devices_by_change[{change.subject, text}].push_back(change.device);
  }
  for (const auto& [change, devices] : devices_by_change)
    print_line(fmt::format("{}: {} on {}", change.first, change.second, join(devices, ", ")));
  for (const LimitChange& change : changes) {
    if (change.kind != LimitKind::limit || !change.is_over()) continue;
    print_line(fmt::format(
        "Nothing is freed: {} keeps the {} {} that it holds on {}, and gets no more until it is below {}. To free "
        "them, end it.",
        change.subject, amount(change, change.held), key_of(change.resource), change.device,
        amount(change, change.after)));
  }
}

void warn_of_obstacles(const Filter& target, const policy::Rule& rule, const std::vector<LimitChange>& changes) {
  const Json explained = call("Explain", target.target_parameters());
  if (explained.at("disabled") == true) return warn_of_disabled_limits();
  if (explained.at("cgroups").empty()) return;
  const Json& explanation = explained.at("cgroups").at(0);
  warn_of_full_limits(rule, changes, explanation);
  const auto with_reserve = explanation.at("may_use_reserve").get<std::set<std::string>>();
  for (const model::DeviceUse& device : device_uses()) {
    for (const Resource resource : kResources) {
      if (is_relieved(rule, changes, device.name, resource))
        warn_of_full_table(target, explanation, device, resource, with_reserve.contains(device.name));
    }
  }
}

}  // namespace rdmacg::cli
