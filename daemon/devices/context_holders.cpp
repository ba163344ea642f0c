#include "daemon/devices/context_holders.h"

#include <linux/kcmp.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <sys/syscall.h>

#include "daemon/devices/process_scan.h"
#include "host/handles.h"

namespace rdmacg::daemon {
namespace {

constexpr std::array kObjectTypes{
    std::pair{Resource::pd, UVERBS_OBJECT_PD}, std::pair{Resource::cq, UVERBS_OBJECT_CQ},
    std::pair{Resource::qp, UVERBS_OBJECT_QP}, std::pair{Resource::mr, UVERBS_OBJECT_MR},
    std::pair{Resource::ah, UVERBS_OBJECT_AH}, std::pair{Resource::srq, UVERBS_OBJECT_SRQ}};

struct Descriptor {
  pid_t pid;
  int fd;

  // Equal if they are of one open file. Where the kernel cannot tell, none are.
  bool operator<(const Descriptor& other) const {
    const long order = syscall(SYS_kcmp, pid, other.pid, KCMP_FILE, fd, other.fd);
    return order < 0 ? std::tie(pid, fd) < std::tie(other.pid, other.fd) : order == 1;
  }
};

}  // namespace

std::map<pid_t, ContextHolder> find_context_holders(const Device& device, const std::set<pid_t>& metered,
                                                    const std::set<pid_t>& creators, const host::Hierarchy& hierarchy) {
  std::vector<ScannedProcess> processes = scan_processes({device.identity.number}, {}).processes;
  std::ranges::stable_sort(processes, {}, [&](const ScannedProcess& each) {
    return std::pair(!metered.contains(each.pid), !creators.contains(each.pid));
  });
  std::set<Descriptor> contexts;
  for (const ScannedProcess& process : processes) {
    for (const OpenContext& context : process.contexts) {
      if (context.tags.empty()) contexts.insert({process.pid, context.fd});
    }
  }

  std::map<pid_t, ContextHolder> holders;
  std::optional<std::uint32_t> driver;
  for (const auto& [pid, fd] : contexts) {
    const auto process = host::Process::open(pid);
    const Fd copy = metered.contains(pid) ? Fd() : host::copy_descriptor(pid, fd);
    // The number may have gone to another file since the scan.
    const auto file = copy ? host::identify(copy.get(), "") : std::nullopt;
    if (!process || !file || file->character_device != device.identity.number) continue;
    if (!driver) driver = host::driver_id_of(copy.get());
    if (!driver) continue;
    ContextHolder& holder = holders[pid];
    holder.identity = {hierarchy.path_of(*process).value_or("/"), "", process->uid(), pid, process->command(), false};
    ++holder.held[Resource::hca_handle];
    for (const auto& [resource, type] : kObjectTypes) {
      const Count count = host::count_handles(copy.get(), *driver, type).value_or(0);
      holder.held[resource] += count;
      holder.may_hold_more[resource] |= count == host::kMostHandles;
    }
  }
  return holders;
}

}  // namespace rdmacg::daemon
