#include "daemon/io/poller.h"

namespace rdmacg::daemon {

bool Poller::watch(int fd, std::uint32_t events, Source::Callback callback) {
  epoll_event event{events, {.fd = fd}};
  if (!callbacks_.contains(fd) && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) return false;
  callbacks_[fd] = std::move(callback);
  return true;
}

void Poller::forget(int fd) {
  if (callbacks_.erase(fd) != 0) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

// One at a time, since a callback may close descriptors and their numbers be used again.
void Poller::drain() {
  for (epoll_event event{}; epoll_wait(epoll_.get(), &event, 1, 0) == 1;) {
    const Source::Callback callback = std::move(callbacks_.at(int{event.data.fd}));
    forget(event.data.fd);
    callback();
  }
}

}  // namespace rdmacg::daemon
