#pragma once

#include "daemon/control/call.h"
#include "daemon/devices/device_list.h"
#include "daemon/groups/group_tree.h"

namespace rdmacg::daemon {

// Answers Describe. It adds to `description` what the policy in force says, and for root how each rule fares.
void describe(model::Description description, const GroupTree& tree, const DeviceList& devices, const Call& call);

}  // namespace rdmacg::daemon
