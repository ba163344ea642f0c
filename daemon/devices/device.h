#pragma once

#include "host/devices.h"
#include "policy/policy.h"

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

  [[nodiscard]] std::string driver() const { return traits ? traits->driver : ""; }
  [[nodiscard]] std::optional<Count> advertised(Resource resource) const {
    return tables ? (*tables)[resource] : std::nullopt;
  }
  [[nodiscard]] std::optional<Count> table_size(Resource resource) const {
    return rule.capacity[resource] ? rule.capacity[resource] : advertised(resource);
  }
  [[nodiscard]] host::TableSizes table_sizes() const {
    host::TableSizes sizes;
    for (const Resource resource : kResources) sizes[resource] = table_size(resource);
    return sizes;
  }
};

}  // namespace rdmacg::daemon
