#pragma once

#include "daemon/control/call.h"
#include "daemon/meters/meter.h"

namespace rdmacg::daemon {

// The members of a reply that say how far its counts and limits reach.
Json metering_of(const Meter& meter, const GroupTree& tree);

// Answers Describe. It adds to `description` what the policy in force says, and for root how each rule fares.
void describe(model::Description description, const GroupTree& tree, const DeviceList& devices, const Call& call);

}  // namespace rdmacg::daemon
