#include "daemon/io/poller.h"

namespace rdmacg::daemon {

bool Poller::watch(int fd, std::uint32_t events, Source::Callback callback) {
  epoll_event event{events, {.fd = fd}};
  if (!is_watched(fd) && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) return false;
  if (fd >= std::ssize(callbacks_)) callbacks_.resize(fd + 1);
  callbacks_[fd] = std::move(callback);
  return true;
}

void Poller::forget(int fd) {
  if (!is_watched(fd)) return;
  callbacks_[fd] = nullptr;
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

// One at a time, since a callback may close descriptors and their numbers be used again.
void Poller::drain() {
  for (epoll_event event{}; epoll_wait(epoll_.get(), &event, 1, 0) == 1;) {
    const Source::Callback callback = callbacks_.at(event.data.fd);
    forget(event.data.fd);
    callback();
    heartbeat_.beat();
  }
}

}  // namespace rdmacg::daemon
