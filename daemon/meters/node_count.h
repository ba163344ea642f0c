#pragma once

#include "daemon/events/diagnosis_queue.h"
#include "daemon/meters/meter.h"

namespace rdmacg::daemon {

// What the meter's contexts hold now, for every device that is known.
NodeCount count_node(const Meter& meter, const GroupTree& tree, const DeviceList& devices);

}  // namespace rdmacg::daemon
