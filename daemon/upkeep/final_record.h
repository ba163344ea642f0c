#pragma once

#include "daemon/devices/device_list.h"
#include "daemon/groups/timelines.h"
#include "daemon/meters/meter.h"

namespace rdmacg::daemon {

// What the history keeps of a group that has ended, if anything.
std::optional<model::Finished> final_record(const Group& group, GroupTree& tree, const DeviceList& devices,
                                            Meter& meter, const Timelines& timelines);

}  // namespace rdmacg::daemon
