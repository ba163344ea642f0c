// Who is changing the limits, for the daemon's log.
#pragma once

#include <string>

namespace rdmacg::cli {

// What -w tells the nodes.
inline constexpr const char* kLoginVariable = "RDMACG_LOGIN";

// Also behind sudo and su.
std::string login_user();

}  // namespace rdmacg::cli
