// Reload, and its dry run.
#pragma once

#include "daemon/control/call.h"
#include "daemon/upkeep/policy_keeper.h"
#include "daemon/upkeep/reserves.h"

namespace rdmacg::daemon {

void reload(PolicyKeeper& policy, const GroupTree& tree, Reserves& reserves, const Call& call);
void preview_reload(PolicyKeeper& policy, const GroupTree& tree, const DeviceList& devices, Meter& meter,
                    const Call& call);

}  // namespace rdmacg::daemon
