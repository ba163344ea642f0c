#pragma once

#include "daemon/control/targets.h"
#include "daemon/upkeep/upkeep.h"

namespace rdmacg::daemon {

void label(const Targets& targets, GroupTree& tree, const DeviceList& devices, Upkeep& upkeep, const Call& call);

}  // namespace rdmacg::daemon
