// Releases up to 0.3.0 wrote backstops to rdma.max, where nothing would lift them now.
#pragma once

#include "base/result.h"
#include "daemon/store/saved_state.h"
#include "host/cgroups.h"

namespace rdmacg::daemon {

// Restores what was there before. A value that someone else has written since stays.
Result<> take_back_old_backstops(const host::Hierarchy& hierarchy, const store::SavedState& saved);

}  // namespace rdmacg::daemon
