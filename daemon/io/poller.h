// Descriptors that are read before each decision, without waiting for their turn in the loop. Otherwise a
// context that has just ended could cause a refusal.
#pragma once

#include <deque>

#include "base/fd.h"
#include "daemon/io/heartbeat.h"

namespace rdmacg::daemon {

class Poller {
 public:
  // Ending thousands of contexts at once takes a while, and is progress.
  explicit Poller(Heartbeat& heartbeat) : heartbeat_(heartbeat) {}

  // Readable when drain() has something to do.
  [[nodiscard]] int fd() const { return epoll_.get(); }

  // Calls back once, and then forgets the descriptor. False if it cannot be polled.
  bool watch(int fd, std::uint32_t events, Source::Callback callback);
  void forget(int fd);

  void drain();

 private:
  [[nodiscard]] bool is_watched(int fd) const { return fd >= 0 && fd < std::ssize(callbacks_) && callbacks_[fd]; }

  Heartbeat& heartbeat_;
  Fd epoll_{epoll_create1(EPOLL_CLOEXEC)};
  std::deque<Source::Callback> callbacks_;  // by descriptor
};

}  // namespace rdmacg::daemon
