#pragma once

#include "daemon/control/targets.h"
#include "daemon/upkeep/upkeep.h"

namespace rdmacg::daemon {

void label(const Targets& targets, GroupTree& tree, const DeviceList& devices, Upkeep& upkeep,
           const std::string& runtime_dir, const Call& call);

}  // namespace rdmacg::daemon
