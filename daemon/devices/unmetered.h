// Adds to the meter's counts what it cannot see: the kernel's own clients, and processes without the shim.
#pragma once

#include "daemon/devices/context_holders.h"
#include "daemon/io/fair_share.h"
#include "host/cgroups.h"

namespace rdmacg::daemon {

// Of one table, as the kernel's resource tracker last listed it.
struct Unseen {
  std::map<std::string, Count> kernel;  // by module
  std::map<pid_t, Holding> processes;
  Count orphans = 0;  // whose creator has ended
  Count total = 0;
};

struct Tracked {
  std::optional<PerResource<Count>> totals;  // empty if the tracker does not answer
  PerResource<Unseen> unseen;
  std::map<pid_t, ContextHolder> holders;  // only while there are orphans
};

model::DeviceUse device_use(const DeviceCount& count, const Tracked& tracked);

// It asks the kernel, which can be slow, so it belongs to a worker.
class UnmeteredCounter {
 public:
  explicit UnmeteredCounter(host::Hierarchy hierarchy) : hierarchy_(std::move(hierarchy)) {}

  const Tracked& update(const DeviceCount& count);

 private:
  struct Known {
    host::DeviceIdentity identity;
    Tracked tracked;
    PerResource<std::optional<std::pair<Count, Count>>> surplus;  // of objects and contexts, when each table was listed
  };

  bool list(const DeviceCount& count, Resource resource, Tracked& tracked);
  void look_for_holders(const DeviceCount& count, Tracked& tracked);
  [[nodiscard]] bool may_list() const;
  void pay_for_listing(Clock::time_point began);

  host::Hierarchy hierarchy_;
  std::map<std::uint32_t, Known> devices_;
  TimeShare counting_;
  Clock::time_point listings_paid_;
};

}  // namespace rdmacg::daemon
