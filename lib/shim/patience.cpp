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

Heartbeat read_heartbeat() {
  const sockaddr_un file = runtime_file(kHeartbeatFile);
  FileStatus status{};
  if (syscall(SYS_newfstatat, AT_FDCWD, file.sun_path, &status, 0) != 0) return kNoHeartbeat;
  return static_cast<std::uint32_t>(status.st_mtim.tv_sec) * kSecondNs + status.st_mtim.tv_nsec;
}

bool Patience::lasts() {
  // The clock is read first, so that a thread that is preempted here cannot judge by an old heartbeat.
  checked_ns_ = now_ns();
  const Heartbeat heartbeat = read_heartbeat();
  if (!started_) started_ns_ = checked_ns_;
  if (!started_ || heartbeat != heartbeat_) changed_ns_ = now_ns();
  started_ = true;
  heartbeat_ = heartbeat;
  return checked_ns_ - changed_ns_ < kLongestSilenceNs && !has_waited_longest();
}

bool Patience::has_waited_longest() const { return checked_ns_ - started_ns_ >= kLongestWaitNs; }

}  // namespace rdmacg::shim
