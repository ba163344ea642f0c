#pragma once

#include "daemon/control/targets.h"
#include "daemon/devices/device_list.h"
#include "daemon/meters/meter.h"
#include "daemon/meters/rdma_controller.h"

namespace rdmacg::daemon {

// Answers Explain: every limit that binds a group, and where each comes from.
void explain(const Targets& targets, const GroupTree& tree, const DeviceList& devices, Meter& meter,
             const RdmaController& controller, const Call& call);

}  // namespace rdmacg::daemon
