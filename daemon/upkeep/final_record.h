#pragma once

#include "daemon/devices/device_list.h"
#include "daemon/groups/group_tree.h"
#include "daemon/meters/meter.h"

namespace rdmacg::daemon {

// What the history keeps of a group that has ended. A job is one record, not one for each step and
// task, and a slice that only held others is none.
std::optional<model::Finished> final_record(const Group& group, const GroupTree& tree, const DeviceList& devices,
                                            Meter& meter);

}  // namespace rdmacg::daemon
