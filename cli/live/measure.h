#pragma once

#include "cli/common/filter.h"

namespace rdmacg::cli {

// devices --measure. Returns the exit status.
int measure(const Filter& filter, bool as_json);

}  // namespace rdmacg::cli
