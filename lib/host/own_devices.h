// Devices that have been given to another network namespace, in exclusive mode. The host's sysfs still has their uverbs
// nodes and names, and nothing else. Nor can the host open them.
#pragma once

#include <map>

#include "host/devices.h"

namespace rdmacg::host {

bool is_in_other_namespace(const std::string& device);

// Asks through a context that some process has open, and fails while there is none.
Result<DeviceAnswer> query_through_holder(const DeviceNode& device);

struct PortCounters {
  std::string device;
  unsigned port = 0;
  std::map<std::string, Count> counters;  // by their names in sysfs
};

// Of those `devices` that the process has in its own sysfs. Reading them can wait for firmware.
std::vector<PortCounters> read_own_ports(pid_t pid, const std::vector<std::string>& devices);

}  // namespace rdmacg::host
