// Plays the copy of libibverbs that a conda environment or a Python wheel brings along.
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

// The plugin host has a function of this name too. Under RTLD_DEEPBIND this one wins.
const char* binding(void) { return "deep"; }

// Probes stdin as libibverbs probes a device. That fails, and a shim that sees it says so.
void private_verbs_probe(void) {
  const size_t bytes = sizeof(struct ib_uverbs_ioctl_hdr) + sizeof(struct ib_uverbs_attr);
  struct ib_uverbs_ioctl_hdr* header = calloc(1, bytes);
  header->length = (__u16)bytes;
  header->num_attrs = 1;
  header->attrs[0].attr_id = UVERBS_ATTR_WRITE_CMD;
  header->attrs[0].data = IB_USER_VERBS_CMD_QUERY_DEVICE;
  ioctl(0, RDMA_VERBS_IOCTL, header);
  free(header);
  printf("private copy, %s binding\n", binding());
}
