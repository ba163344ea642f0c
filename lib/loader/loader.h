// Puts the kernel meter into the kernel. This is the only part of rdmacg that needs CAP_SYS_ADMIN.
#pragma once

#include <cstdint>

#include "base/result.h"

namespace rdmacg::loader {

// It takes no input. Programs that are loaded already are replaced in one step, and their counts and limits go on.
// Those with tables of an older format go on beside the new ones, until the daemon retires them.
// After a failure they are as they were. libbpf writes its own account of one to stderr.
Result<> load();

// Tells this build's programs from those of another.
std::uint64_t build_id();

}  // namespace rdmacg::loader
