// ListDevices: how full each table is, and who holds it.
#pragma once

#include "daemon/control/call.h"
#include "daemon/meters/node_count.h"
#include "daemon/upkeep/upkeep.h"

namespace rdmacg::daemon {

void list_devices(const GroupTree& tree, const DeviceList& devices, Meter& meter, TableWatch& tables, const Call& call);

void set_measured(DeviceList& devices, Upkeep& upkeep, const Call& call);

}  // namespace rdmacg::daemon
