// The node's RDMA devices, as sysfs and libibverbs show them. Both follow SYSFS_PATH.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/result.h"
#include "protocol/resource.h"

namespace rdmacg::host {

// Stays the same when a device is renamed, and differs once it has been removed and added again.
struct DeviceIdentity {
  dev_t number = 0;         // of its uverbs node
  std::uint64_t inode = 0;  // of its folder in sysfs

  bool operator==(const DeviceIdentity&) const = default;
};

struct DeviceNode {
  DeviceIdentity identity;
  std::string name;
};

std::vector<DeviceNode> list_devices();
std::set<std::string> device_names();

// Whether the number belongs to ib_uverbs. A device in another network namespace has one, and is not listed.
bool is_verbs_number(dev_t number);

// Empty where the device answers with no real size: mlx5 claims INT_MAX AHs.
using TableSizes = PerResource<std::optional<Count>>;

// Opens a context on the device for a moment, which can block.
Result<TableSizes> query_table_sizes(const std::string& name);

}  // namespace rdmacg::host
