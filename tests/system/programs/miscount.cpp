// Preloaded into the self-test. Before its first SRQ, it makes a PD that no shim sees. It then makes the folder
// $STEP_FLAG and waits for the test to remove it, so that the test can hide that PD from the kernel meter too.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "protocol/close_notifier.h"

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  static bool is_first = true;
  if (std::exchange(is_first, false)) {
    rdmacg::make_close_notifier(RDMA_DRIVER_RXE, [&](void* command) {
      static_cast<ib_uverbs_ioctl_hdr*>(command)->attrs[0].data = IB_USER_VERBS_CMD_ALLOC_PD;
      return syscall(SYS_ioctl, pd->context->cmd_fd, RDMA_VERBS_IOCTL, command);
    });
    const char* flag = std::getenv("STEP_FLAG");
    for (mkdir(flag, 0700); access(flag, F_OK) == 0;) usleep(2000);
  }
  return reinterpret_cast<decltype(&ibv_create_srq)>(dlsym(RTLD_NEXT, "ibv_create_srq"))(pd, srq_init_attr);
}
