// No hook is a stable interface. So the programs prove themselves on a few objects of our own before they act on jobs.
#pragma once

#include "loader/programs.h"

namespace rdmacg::loader {

// Attaches the hooks and finds the layout. Then it creates, is refused and destroys, and checks each count.
// On success the hooks are still attached, and it says whether one sees what an MR pins.
Result<bool> run_trial(Programs& programs, const MappedTables& tables);

// Whether a trial could open a device.
Result<> check_for_device();

}  // namespace rdmacg::loader
