// A client of RDMA inside the kernel.
#pragma once

#include "tests/system/guest.h"

namespace rdmacg::test {

// An NVMe-oF target and a host that is connected to it, both in this kernel.
class NvmeOverFabrics {
 public:
  NvmeOverFabrics() {
    must_run(R"(set -e; modprobe -d /.modules -a nvmet-rdma nvme-rdma
mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
cd /sys/kernel/config/nvmet; mkdir subsystems/store ports/1; echo 1 >subsystems/store/attr_allow_any_host
cd ports/1; echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo 192.0.2.1 >addr_traddr; echo 4420 >addr_trsvcid
ln -s /sys/kernel/config/nvmet/subsystems/store subsystems/
echo transport=rdma,traddr=192.0.2.1,trsvcid=4420,nqn=store,nr_io_queues=1,queue_size=16 >/dev/nvme-fabrics)");
  }
  NvmeOverFabrics(const NvmeOverFabrics&) = delete;
  NvmeOverFabrics& operator=(const NvmeOverFabrics&) = delete;
  ~NvmeOverFabrics() {
    shell(R"(for each in /sys/class/nvme/*; do echo 1 >$each/delete_controller; done; cd /sys/kernel/config/nvmet
rm ports/1/subsystems/store; rmdir ports/1 subsystems/store; cd /; rmmod nvme_rdma nvmet_rdma)");
  }
};

}  // namespace rdmacg::test
