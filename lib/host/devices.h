// The node's RDMA devices, as sysfs and libibverbs show them. Both follow SYSFS_PATH.
#pragma once

#include <sys/types.h>

#include <climits>
#include <optional>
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
  std::string node;  // such as uverbs0
};

std::vector<DeviceNode> list_devices();

// Who may open a file of /dev/infiniband.
struct NodeAccess {
  mode_t mode = 0;
  uid_t owner = 0;
  gid_t group = 0;

  [[nodiscard]] bool admits_all() const { return (mode & 06) == 06; }
  [[nodiscard]] bool admits_group() const { return (mode & 060) == 060; }
};

// Empty if there is no such file.
std::optional<NodeAccess> access_to(const std::string& node);

// Empty where the device answers with no real size: mlx5 claims INT_MAX AHs.
using TableSizes = PerResource<std::optional<Count>>;

// What a request is compared with. The sizes are as ibv_devinfo -v names them.
struct DeviceTraits {
  std::string driver;  // as its provider is called: mlx5, rxe, efa
  std::string firmware;
  std::string bus_address;  // empty for a software device
  Count ports = 0;
  Count num_comp_vectors = 0;
  Count max_cqe = 0;
  Count max_qp_wr = 0;
  Count max_sge = 0;
  Count max_srq_wr = 0;
  Count max_srq_sge = 0;
  Count max_mr_size = 0;
  Count max_qp_rd_atom = 0;
  Count max_qp_init_rd_atom = 0;
  Count max_pkeys = 0;
  bool has_on_demand_paging = false;
};

struct DeviceAnswer {
  TableSizes tables;
  DeviceTraits traits;
};

// From the answer of libibverbs, or of the kernel.
TableSizes advertised_sizes(const auto& device) {
  TableSizes sizes;
  for (const auto& [resource, size] : {std::pair{Resource::cq, device.max_cq},
                                       {Resource::qp, device.max_qp},
                                       {Resource::mr, device.max_mr},
                                       {Resource::fmr, device.max_mw},
                                       {Resource::ah, device.max_ah},
                                       {Resource::srq, device.max_srq},
                                       {Resource::pd, device.max_pd}}) {
    if (size > 0 && size < INT_MAX) sizes[resource] = size;
  }
  return sizes;
}

// From the sizes that the driver advertises, those that its device has.
TableSizes with_quirks(TableSizes sizes, const DeviceTraits& traits);

// Opens a context on the device for a moment, which can block.
Result<DeviceAnswer> query_device(const std::string& name);

// The same for devices that can be expected to have tables of the same sizes. It opens nothing.
std::string model_of(const std::string& name);

// The device's folder in sysfs.
std::string device_folder(const std::string& name);
// That of a node such as uverbs0.
std::string verbs_folder(const std::string& node);

// The table in which an object of that kind takes an entry.
inline Resource table_of(std::string_view driver, Resource kind) {
  return driver == "mlx5" && kind == Resource::fmr ? Resource::mr : kind;
}

}  // namespace rdmacg::host
