#include "shim/notice.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <ctime>

#include "shim/sys.h"

namespace rdmacg::shim {
namespace {

constexpr long kLongestWaitNs = 500'000'000;

bool can_write() {
  // A descriptor that is close-on-exec was not inherited: the program has closed stderr, and this is a file of its own.
  const long flags = syscall(SYS_fcntl, STDERR_FILENO, F_GETFD);
  if (flags < 0 || (flags & FD_CLOEXEC) != 0) return false;
  // A full pipe or a stopped terminal must not hang the program for the sake of our line.
  return ready_within(STDERR_FILENO, POLLOUT, kLongestWaitNs);
}

void write_line(const char* prefix, const char* line) {
  const KeepErrno keep;
  if (!can_write()) return;
  std::array<char, 1100> text{};
  const int length = std::snprintf(text.data(), text.size(), "rdmacg: %s%.1024s\n", prefix, line);

  const BlockSignals blocked(mask_of(SIGPIPE) | mask_of(SIGXFSZ) | mask_of(SIGTTOU));
  const std::uint64_t pending = pending_signals();
  if (syscall(SYS_write, STDERR_FILENO, text.data(), static_cast<std::size_t>(std::max(length, 0))) >= 0) return;

  // Swallow the signal that this write raised, unless the program had one waiting already.
  const std::uint64_t raised = (errno == EPIPE ? mask_of(SIGPIPE) : errno == EFBIG ? mask_of(SIGXFSZ) : 0) & ~pending;
  const timespec at_once{};
  if (raised != 0) syscall(SYS_rt_sigtimedwait, &raised, nullptr, &at_once, kSignalSetBytes);
}

}  // namespace

void notice(const char* line) { write_line("", line); }

void notice_not_metered(const char* reason) {
  static constinit std::atomic<bool> told{false};
  if (!told.exchange(true)) write_line("not metered: ", reason);
}

}  // namespace rdmacg::shim
