#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

namespace rdmacg::shim {

using IoctlFunction = int (*)(int, unsigned long, ...);

// A uverbs command on its way to the kernel.
struct VerbsIoctl {
  IoctlFunction next;
  int fd;
  ib_uverbs_ioctl_hdr* header;

  [[nodiscard]] int forward() const { return next(fd, RDMA_VERBS_IOCTL, header); }
};

}  // namespace rdmacg::shim
