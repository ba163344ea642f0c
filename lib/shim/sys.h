// System calls made directly. libc's wrappers are cancellation points, can be interposed by other
// preloaded libraries, and in part are newer than the oldest glibc that the shim loads into.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace rdmacg::shim {

inline constexpr std::size_t kSignalSetBytes = sizeof(std::uint64_t);

constexpr std::uint64_t mask_of(int signal) { return std::uint64_t{1} << (signal - 1); }

inline std::uint64_t pending_signals() {
  std::uint64_t pending = 0;
  syscall(SYS_rt_sigpending, &pending, kSignalSetBytes);
  return pending;
}

inline void close_fd(int fd) { syscall(SYS_close, fd); }

using FileStatus = struct stat;

// All zero if the descriptor is closed.
inline FileStatus status_of(int fd) {
  FileStatus status{};
  syscall(SYS_fstat, fd, &status);
  return status;
}

struct FileId {
  dev_t filesystem = 0;
  ino_t inode = 0;

  static FileId of(const FileStatus& status) { return {status.st_dev, status.st_ino}; }
  bool operator==(const FileId&) const = default;
};

// Also true if the descriptor has an error. The wait must be shorter than a second.
inline bool ready_within(int fd, short events, long nanoseconds) {
  timespec left{0, nanoseconds};  // the kernel counts it down
  pollfd watched{fd, events, 0};
  for (;;) {
    const long ready = syscall(SYS_ppoll, &watched, 1L, &left, nullptr, kSignalSetBytes);
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

// A program that has closed stderr must not find one of our descriptors in its place.
inline int above_stdio(long result) {
  const int fd = static_cast<int>(result);
  if (fd < 0 || fd > STDERR_FILENO) return fd;
  const long moved = syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1L);
  close_fd(fd);
  return static_cast<int>(moved);
}

class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  KeepErrno& operator=(const KeepErrno&) = delete;
  ~KeepErrno() { errno = saved_; }

 private:
  int saved_ = errno;
};

class BlockSignals {
 public:
  explicit BlockSignals(std::uint64_t mask) {
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &mask, &before_, kSignalSetBytes);
  }
  BlockSignals(const BlockSignals&) = delete;
  BlockSignals& operator=(const BlockSignals&) = delete;
  ~BlockSignals() { syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before_, nullptr, kSignalSetBytes); }

  [[nodiscard]] std::uint64_t before() const { return before_; }

 private:
  std::uint64_t before_ = 0;
};

}  // namespace rdmacg::shim
