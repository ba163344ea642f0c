#include "base/unix_socket.h"

#include <sys/socket.h>

namespace rdmacg {

Result<sockaddr_un> unix_address(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.size() >= sizeof address.sun_path) return failure("{} is too long a path for a socket", path);
  path.copy(address.sun_path, path.size());
  return address;
}

Result<Fd> connect_unix(const std::string& path, int type) {
  return unix_address(path).and_then([&](const sockaddr_un& address) -> Result<Fd> {
    Fd fd(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
    if (!fd || connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      return system_failure("cannot connect to {}", path);
    }
    return fd;
  });
}

}  // namespace rdmacg
