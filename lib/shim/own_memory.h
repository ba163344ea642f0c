// What the process has mapped at an address. Only the process can ask that without the risk of waiting on another.
#pragma once

#include "protocol/attempt.h"

namespace rdmacg::shim {

// All zero if the arguments have no range, or /proc cannot be read.
RangePart find_unpinnable(const VerbArguments& arguments);

}  // namespace rdmacg::shim
