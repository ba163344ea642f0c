// Answers Audit: what the meter knows that it misses, and where its counts differ from the kernel's.
#pragma once

#include "daemon/control/call.h"
#include "daemon/devices/device_list.h"
#include "daemon/meters/meter.h"
#include "daemon/meters/rdma_controller.h"

namespace rdmacg::daemon {

// The worker is for questions that the kernel is slow to answer.
void audit(const host::Hierarchy& hierarchy, const GroupTree& tree, const DeviceList& devices, Meter& meter,
           const RdmaController& controller, Worker& worker, const Call& call);

}  // namespace rdmacg::daemon
