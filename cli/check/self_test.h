#pragma once

#include "cli/common/filter.h"

namespace rdmacg::cli {

// The limit under which a device is tested. It leaves room for the PDs that a provider makes for itself.
inline constexpr Count kTestedPdLimit = 12;

// Of the devices that the filter takes. Returns the exit status.
int self_test(const Filter& filter, bool as_json);

}  // namespace rdmacg::cli
