#pragma once

#include "cli/common/filter.h"

namespace rdmacg::cli {

// What status and top print with --json.
Json status_json(const Filter& filter);

}  // namespace rdmacg::cli
