// Shows waiting shims that the daemon is making progress; see kHeartbeatFile.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <string>

#include "base/fd.h"
#include "daemon/io/event_loop.h"

namespace rdmacg::daemon {

class Heartbeat {
 public:
  void open(const std::string& path) {
    file_ = Fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0644));
  }

  void beat() {
    const Clock::time_point now = Clock::now();
    if (now < next_) return;
    next_ = now + std::chrono::milliseconds(50);
    futimens(file_.get(), nullptr);
  }

 private:
  Fd file_;
  Clock::time_point next_;
};

}  // namespace rdmacg::daemon
