// The method ListOwnPorts.
#pragma once

#include "daemon/control/call.h"
#include "daemon/devices/device_list.h"
#include "daemon/groups/group_tree.h"

namespace rdmacg::daemon {

void list_own_ports(const host::Hierarchy& hierarchy, const GroupTree& tree, const DeviceList& devices, Worker& worker,
                    const Call& call);

}  // namespace rdmacg::daemon
