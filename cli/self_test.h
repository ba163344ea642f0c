#pragma once

#include "protocol/resource.h"

namespace rdmacg::cli {

// The limit under which a device is tested. It leaves room for the PDs that a provider makes for itself.
inline constexpr Count kTestedPdLimit = 12;

}  // namespace rdmacg::cli
