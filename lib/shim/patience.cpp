#include "shim/patience.h"

#include "shim/runtime_file.h"
#include "shim/sys.h"

namespace rdmacg::shim {
namespace {

constexpr std::int64_t kSecondNs = 1'000'000'000;
constexpr std::int64_t kLongestSilenceNs = 2 * kSecondNs;
constexpr std::int64_t kLongestWaitNs = 60 * kSecondNs;

std::int64_t now_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * kSecondNs + now.tv_nsec;
}

}  // namespace

Pulse read_pulse() {
  const sockaddr_un file = runtime_file(kPulseFile);
  FileStatus status{};
  if (syscall(SYS_newfstatat, AT_FDCWD, file.sun_path, &status, 0) != 0) return kNoPulse;
  return static_cast<std::uint32_t>(status.st_mtim.tv_sec) * kSecondNs + status.st_mtim.tv_nsec;
}

bool Patience::lasts() {
  // The clock is read first, so that a thread that is preempted here cannot judge by an old pulse.
  checked_ns_ = now_ns();
  const Pulse pulse = read_pulse();
  if (!started_) started_ns_ = checked_ns_;
  if (!started_ || pulse != pulse_) changed_ns_ = now_ns();
  started_ = true;
  pulse_ = pulse;
  return checked_ns_ - changed_ns_ < kLongestSilenceNs && !has_waited_longest();
}

bool Patience::has_waited_longest() const { return checked_ns_ - started_ns_ >= kLongestWaitNs; }

}  // namespace rdmacg::shim
