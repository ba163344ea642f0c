// Keeps the start of each reserve in step with what the kernel's own clients hold.
//
// It samples when a reserve or a device is new, and after turns that the loop takes anyway while a context is open.
#pragma once

#include "daemon/devices/device_list.h"
#include "daemon/devices/table_watch.h"
#include "daemon/upkeep/upkeep.h"

namespace rdmacg::daemon {

class Reserves {
 public:
  Reserves(const GroupTree& tree, DeviceList& devices, Meter& meter, TableWatch& tables, Upkeep& upkeep);

  // Calls back once a new sample binds.
  void sample(const Source::Callback& done);

 private:
  void after_turn();
  void take(const Device& device, const model::DeviceUse& use);

  const GroupTree& tree_;
  DeviceList& devices_;
  Meter& meter_;
  TableWatch& tables_;
  Upkeep& upkeep_;
  std::optional<std::uint64_t> sampled_version_;  // of the devices
  Clock::time_point next_sample_;
  AfterEachTurn after_each_turn_;
};

}  // namespace rdmacg::daemon
