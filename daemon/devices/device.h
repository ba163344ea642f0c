#pragma once

#include "daemon/store/capacities_file.h"
#include "host/devices.h"
#include "policy/guarantee.h"

namespace rdmacg::daemon {

// An RDMA device that the daemon has seen. It keeps its id, and with it its budgets, when it is renamed,
// and when it is removed and comes back under the same name.
struct Device {
  std::uint32_t id = 0;
  std::string name;
  host::DeviceIdentity identity;
  bool listed = false;                       // sysfs shows it now
  std::optional<host::TableSizes> tables;    // empty until it has answered
  std::string problem;                       // why it has not
  std::optional<host::DeviceTraits> traits;  // empty until it has answered this daemon
  policy::DeviceRule rule;                   // what the policy says of it
  PerResource<Count> outside_use;            // of each table, what no count of its resource includes, as last sampled
  std::string model;                         // empty until sysfs has shown it to this daemon
  store::FoundSizes found;                   // for its model
  std::string node;                          // such as uverbs0, while it is listed
  bool is_elsewhere = false;                 // it is listed, and belongs to another network namespace

  [[nodiscard]] std::string driver() const { return traits ? traits->driver : ""; }
  [[nodiscard]] std::optional<Count> advertised(Resource resource) const {
    return tables ? (*tables)[resource] : std::nullopt;
  }
  [[nodiscard]] std::optional<Count> table_size(Resource resource) const {
    if (rule.capacity[resource]) return rule.capacity[resource];
    const std::optional<store::FoundSize>& size = found[resource];
    return size ? size->size : advertised(resource);
  }
  [[nodiscard]] rdmacg::model::CapacityFrom capacity_from(Resource resource) const {
    if (rule.capacity[resource]) return rdmacg::model::CapacityFrom::policy;
    return found[resource].value_or(store::FoundSize()).from;
  }
  // Empty without a reserve, or if the table's size is unknown.
  [[nodiscard]] std::optional<Count> reserve(Resource resource) const {
    const std::optional<Count> size = table_size(resource);
    if (!size || !rule.reserve[resource]) return std::nullopt;
    return tighter(size, policy::evaluate(*rule.reserve[resource], resource, {{}, [&](Resource) { return size; }}));
  }
  // Where processes together stop.
  [[nodiscard]] std::optional<Count> unreserved(Resource resource) const {
    const Count kept = reserve(resource).value_or(0);
    if (kept == 0) return std::nullopt;
    const Count left = table_size(resource).value_or(0) - kept;
    return left - std::min(left, outside_use[resource]);
  }
  // A device that one pod has to itself is not divided.
  [[nodiscard]] std::optional<policy::Split> split(Resource resource) const {
    return is_elsewhere ? std::nullopt : policy::split_of(rule, resource, table_size(resource), outside_use[resource]);
  }
  [[nodiscard]] bool has_guarantee() const { return rule.guarantee != policy::LimitSet{} && !is_elsewhere; }
  // Whether a limit depends on what the kernel holds.
  [[nodiscard]] bool needs_outside_use() const { return rule.reserve != policy::LimitSet{} || has_guarantee(); }
  [[nodiscard]] host::TableSizes table_sizes() const {
    host::TableSizes sizes;
    for (const Resource resource : kResources) sizes[resource] = table_size(resource);
    return sizes;
  }
};

// Stands for the device of a failure that has none, such as one of rdma_cm. No list has it.
inline const Device& no_device() {
  static const Device kNone{.id = UINT32_MAX, .name = "rdma_cm"};
  return kNone;
}

}  // namespace rdmacg::daemon
