// What the meter says that processes hold.
#pragma once

#include "base/clock.h"
#include "daemon/devices/device.h"
#include "model/device_use.h"

namespace rdmacg::daemon {

// How much of a resource one context or process holds.
struct Holding {
  Count count = 0;
  model::Holder::Identity holder;  // its cgroup is the job's, where it is in one
};

// By cgroup and user, largest first, each under the name of its largest process.
std::vector<model::Holder> largest_holders(const std::vector<Holding>& holdings);

// The contexts that one process has opened on a device.
struct MeteredProcess {
  model::Holder::Identity holder;
  pid_t opener = 0;  // whom the kernel's resource tracker names
  WallTime since;    // when its cgroup opened its first
  PerResource<Count> held;
};

// A copy, so that another thread may read it.
struct DeviceCount {
  Device device;
  bool has_every_process = false;
  std::vector<MeteredProcess> processes;
};

}  // namespace rdmacg::daemon
