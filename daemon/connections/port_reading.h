// Reads a device's ports, and says what has happened on them since the last time. Reading can wait for firmware.
#pragma once

#include "daemon/devices/resource_tracker.h"
#include "host/ports.h"
#include "model/connections.h"

namespace rdmacg::daemon {

struct PortReading {
  host::PortHealth health;
  std::optional<std::map<std::size_t, host::Gid>> gids;  // by index; empty while no job has needed them

  // Since the reading before.
  std::map<model::PortChange::Kind, std::string> changes;
  std::map<std::size_t, std::string> lost_gids;
  bool has_gone_down = false;
  std::map<std::string, Count> rises;
};

struct DeviceReading {
  std::map<unsigned, PortReading> ports;
  bool has_stale_gids = true;
  std::vector<FailedQp> failed_qps;  // listed only when a work request has failed
};

// The tables of GIDs are long, so they are read only if they are stale and the device is in use.
DeviceReading read_again(const std::string& device, const DeviceReading& before, bool is_in_use,
                         std::chrono::steady_clock::time_point deadline);

}  // namespace rdmacg::daemon
