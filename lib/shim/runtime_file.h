#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdio>

#include "protocol/shim_message.h"

namespace rdmacg::shim {

// The path of a file in the daemon's runtime folder, as a socket address. Empty if the path does not fit.
inline sockaddr_un runtime_file(const char* name) {
  sockaddr_un address{};
  const int length = std::snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", runtime_dir(), name);
  if (length >= static_cast<int>(sizeof address.sun_path)) return {};
  address.sun_family = AF_UNIX;
  return address;
}

}  // namespace rdmacg::shim
