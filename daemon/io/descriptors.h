// Descriptors of processes, and the descriptors that those have.
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"

namespace rdmacg::daemon {

// /proc/self/fd, kept open to shorten lookups. For one thread only.
inline int own_descriptors() {
  static Fd folder;
  if (!folder) folder = Fd(::open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC));
  return folder.get();
}

// Polls as readable once the process has ended. Invalid if it is gone already.
inline Fd open_pidfd(pid_t pid) { return Fd(syscall(SYS_pidfd_open, pid, 0)); }

// A copy of another process's descriptor. Needs Linux 5.6.
inline Fd copy_descriptor(pid_t pid, int fd) { return Fd(syscall(SYS_pidfd_getfd, open_pidfd(pid).get(), fd, 0)); }

}  // namespace rdmacg::daemon
