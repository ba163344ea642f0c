// The latest lines of the kernel's log. A driver's line is often the only statement of a failure's cause.
#pragma once

#include <deque>

#include "base/fd.h"
#include "daemon/devices/device_list.h"

namespace rdmacg::daemon {

class KernelLog {
 public:
  // It stays empty if the daemon may not read the log.
  KernelLog();

  // The last few that came around that moment, and are about the device, its driver or the RDMA core.
  std::vector<std::string> lines_about(const Device& device, const DeviceList& devices, Clock::time_point moment);

 private:
  struct Line {
    Clock::time_point time;
    std::string text;
  };

  void read_lines(std::size_t most);

  Fd file_;
  bool has_caught_up_ = false;
  std::deque<Line> lines_;
  Source source_;
};

}  // namespace rdmacg::daemon
