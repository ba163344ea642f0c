// Varlink framing on control.sock: each message is JSON and a NUL.
#pragma once

#include <unordered_map>

#include "daemon/control/call.h"

namespace rdmacg::daemon {

inline constexpr std::size_t kMaxCallBytes = 64 << 10;
inline constexpr int kMaxCallDepth = 32;

class VarlinkServer {
 public:
  explicit VarlinkServer(std::function<void(const Call&)> handler);

  void listen(Fd socket) { listener_.listen(std::move(socket)); }

 private:
  bool advance(const std::shared_ptr<ControlConnection>& connection);
  void dispatch(const std::shared_ptr<ControlConnection>& connection, std::string_view message);

  std::function<void(const Call&)> handler_;
  Listener listener_;
  std::unordered_map<int, std::shared_ptr<ControlConnection>> connections_;
};

}  // namespace rdmacg::daemon
