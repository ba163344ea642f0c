// System calls made directly. libc's wrappers are cancellation points, can be interposed by other
// preloaded libraries, and in part are newer than the oldest glibc that the shim loads into.
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>

namespace rdmacg::shim {

inline constexpr std::size_t kSignalSetBytes = sizeof(std::uint64_t);

inline void close_fd(int fd) { syscall(SYS_close, fd); }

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

 private:
  std::uint64_t before_ = 0;
};

}  // namespace rdmacg::shim
