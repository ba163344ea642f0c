#include "host/own_devices.h"

#include <infiniband/verbs.h>
#include <linux/magic.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "host/ports.h"
#include "host/process.h"
#include "protocol/verbs_command.h"

namespace rdmacg::host {
namespace {

// Beside kErrorCounters, which tell of failed connections.
constexpr std::array kTrafficCounters{"port_xmit_data",    "port_rcv_data",      "port_xmit_packets",
                                      "port_rcv_packets",  "port_xmit_discards", "port_rcv_errors",
                                      "out_of_buffer",     "out_of_sequence",    "packet_seq_err",
                                      "duplicate_request", "np_cnp_sent",        "rp_cnp_handled"};

// A copy of a descriptor that the process has for the device, if it has one.
Fd borrow_context(pid_t pid, dev_t device) {
  const Result<Process> process = Process::open(pid);
  for (const std::string& number : process ? list_folder("fd", process->folder()) : std::vector<std::string>()) {
    if (identify(process->folder(), "fd/" + number).value_or(FileIdentity{}).character_device != device) continue;
    Fd copy = copy_descriptor(pid, parse_number<int>(number).value_or(-1));
    if (copy && identify(copy.get(), "").value_or(FileIdentity{}).character_device == device) return copy;
  }
  return {};
}

// The kernel wants to be told the driver's number, and sysfs does not show that.
std::optional<ib_uverbs_query_device_resp> query(const Fd& context) {
  constexpr std::uint32_t kDriverNumbers = 64;
  ib_uverbs_query_device_resp answer{};
  const auto address = reinterpret_cast<std::uintptr_t>(&answer);
  const std::array attributes{verbs_attribute(UVERBS_ATTR_WRITE_CMD, 8, IB_USER_VERBS_CMD_QUERY_DEVICE),
                              verbs_attribute(UVERBS_ATTR_CORE_IN, 8, address),
                              verbs_attribute(UVERBS_ATTR_CORE_OUT, sizeof answer, address)};
  const auto send = [&](void* command) { return ioctl(context.get(), RDMA_VERBS_IOCTL, command); };
  for (std::uint32_t driver = 0; driver < kDriverNumbers; ++driver) {
    if (call_device_method(driver, UVERBS_METHOD_INVOKE_WRITE, attributes, send)) return answer;
  }
  return std::nullopt;
}

DeviceAnswer answer_of(const DeviceNode& device, const ib_uverbs_query_device_resp& said) {
  const std::string folder = verbs_folder(device.node) + "/device";
  const std::string module = std::filesystem::path(read_link(folder + "/driver")).filename();
  const DeviceTraits traits{.driver = module == "mlx5_core" ? "mlx5" : module,
                            .bus_address = std::filesystem::path(read_link(folder)).filename(),
                            .ports = said.phys_port_cnt,
                            .max_cqe = said.max_cqe,
                            .max_qp_wr = said.max_qp_wr,
                            .max_sge = said.max_sge,
                            .max_srq_wr = said.max_srq_wr,
                            .max_srq_sge = said.max_srq_sge,
                            .max_mr_size = said.max_mr_size,
                            .max_qp_rd_atom = said.max_qp_rd_atom,
                            .max_qp_init_rd_atom = said.max_qp_init_rd_atom,
                            .max_pkeys = said.max_pkeys,
                            .has_on_demand_paging = true};
  return {with_quirks(advertised_sizes(said), traits), traits};
}

}  // namespace

bool is_in_other_namespace(const std::string& device) { return !file_exists(device_folder(device)); }

Result<DeviceAnswer> query_through_holder(const DeviceNode& device) {
  const std::uint64_t ours = network_of(getpid());
  for (const pid_t pid : all_processes()) {
    const Fd context = network_of(pid) != ours ? borrow_context(pid, device.identity.number) : Fd();
    if (const auto said = context ? query(context) : std::nullopt) return answer_of(device, *said);
  }
  return failure("it is in another network namespace, where nothing has opened it yet");
}

// A pod's author can mount anything on /sys, or below it.
std::vector<PortCounters> read_own_ports(pid_t pid, const std::vector<std::string>& devices) {
  const Fd sys(open(fmt::format("/proc/{}/root/sys", pid).c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct statfs filesystem {};
  if (fstatfs(sys.get(), &filesystem) != 0 || filesystem.f_type != SYSFS_MAGIC) return {};
  const dev_t sysfs = identify(sys.get(), "").value_or(FileIdentity{}).filesystem;
  const auto is_real = [&](const std::string& path) {
    return identify(sys.get(), path).value_or(FileIdentity{}).filesystem == sysfs;
  };
  std::vector<PortCounters> ports;
  for (const std::string& device : devices) {
    const std::string folder = fmt::format("class/infiniband/{}/ports", to_bytes(device));
    for (const std::string& number : is_real(folder) ? list_folder(folder, sys.get()) : std::vector<std::string>()) {
      PortCounters& port = ports.emplace_back(PortCounters{device, parse_number<unsigned>(number).value_or(0)});
      const auto read = [&](const char* name) {
        for (const char* kind : {"counters", "hw_counters"}) {
          const std::string path = fmt::format("{}/{}/{}/{}", folder, number, kind, name);
          if (const auto count = is_real(path) ? parse_number<Count>(read_value(path, sys.get())) : std::nullopt)
            port.counters[name] = *count;
        }
      };
      std::ranges::for_each(kTrafficCounters, read);
      std::ranges::for_each(kErrorCounters, read);
    }
  }
  return ports;
}

}  // namespace rdmacg::host
