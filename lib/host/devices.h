// The node's RDMA devices.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>
#include <string>

#include "protocol/resource.h"

namespace rdmacg::host {

// By the number of each one's uverbs node. Follows SYSFS_PATH, as libibverbs does.
std::map<dev_t, std::string> list_devices();

class Devices {
 public:
  Devices() { refresh(); }

  // True if they have changed.
  bool refresh();

  [[nodiscard]] std::set<std::string> names() const;
  [[nodiscard]] std::set<dev_t> numbers() const;

  // A device that is hidden in another network namespace goes by its number.
  [[nodiscard]] std::string name_of(dev_t number) const;

  // Empty if the device cannot be asked, or answers with no real size: mlx5 claims INT_MAX AHs.
  // The first call for a device opens a context on it for a moment.
  std::optional<Count> table_size(const std::string& name, Resource resource);

 private:
  std::map<dev_t, std::string> names_;
  std::map<std::string, PerResource<std::optional<Count>>> tables_;
};

}  // namespace rdmacg::host
