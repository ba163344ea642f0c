#include "host/node_size.h"

#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "host/cgroups.h"

namespace rdmacg::host {

Count online_cpus() { return static_cast<Count>(sysconf(_SC_NPROCESSORS_ONLN)); }

Count threads_in_core() {
  return std::max<Count>(count_cpus(read_value("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list")), 1);
}

// A server's own video is an ASPEED or a Matrox. NVIDIA's and AMD's are display controllers, or else accelerators.
Count count_gpus() {
  const std::string folder = "/sys/bus/pci/devices/";
  return std::ranges::count_if(list_folder(folder), [&](const std::string& address) {
    const std::string vendor = read_value(folder + address + "/vendor");
    if ((vendor != "0x10de" && vendor != "0x1002") || file_exists(folder + address + "/physfn")) return false;
    const std::string kind = read_value(folder + address + "/class");
    return kind.starts_with("0x03") || kind.starts_with("0x12");
  });
}

}  // namespace rdmacg::host
