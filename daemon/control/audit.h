// Answers Audit: what the meters know that they miss, and where their counts differ from the kernel's.
#pragma once

#include "daemon/control/call.h"
#include "daemon/devices/device_list.h"
#include "daemon/meters/meter.h"

namespace rdmacg::daemon {

// The worker is for questions that the kernel is slow to answer.
void audit(const host::Hierarchy& hierarchy, const GroupTree& tree, const DeviceList& devices, Meters meters,
           Worker& worker, const Call& call);

}  // namespace rdmacg::daemon
