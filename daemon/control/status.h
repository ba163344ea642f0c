// Status and ListProcesses: what is held now.
#pragma once

#include "daemon/control/targets.h"
#include "daemon/devices/device_list.h"
#include "daemon/groups/timelines.h"
#include "daemon/meters/meter.h"
#include "daemon/meters/rdma_controller.h"

namespace rdmacg::daemon {

void status(const Targets& targets, const GroupTree& tree, const DeviceList& devices, Meter& meter,
            const RdmaController& controller, const Timelines& timelines, const Call& call);
void list_processes(const Targets& targets, const GroupTree& tree, const Meter& meter, const Call& call);

}  // namespace rdmacg::daemon
