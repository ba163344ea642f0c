#pragma once

#include "host/devices.h"

namespace rdmacg::daemon {

// An RDMA device that the daemon has seen. It keeps its id, and with it its budgets, when it is renamed,
// and when it is removed and comes back under the same name.
struct Device {
  std::uint32_t id = 0;
  std::string name;
  host::DeviceIdentity identity;
  bool listed = false;                     // sysfs shows it now
  std::optional<host::TableSizes> tables;  // empty until it has answered
  std::string problem;                     // why it has not

  [[nodiscard]] std::optional<Count> table_size(Resource resource) const {
    return tables ? (*tables)[resource] : std::nullopt;
  }
};

}  // namespace rdmacg::daemon
