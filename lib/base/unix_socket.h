#pragma once

#include <sys/un.h>

#include "base/fd.h"
#include "base/result.h"

namespace rdmacg {

Result<sockaddr_un> unix_address(const std::string& path);

// `type` may include SOCK_NONBLOCK. On failure errno says why.
Result<Fd> connect_unix(const std::string& path, int type);

}  // namespace rdmacg
