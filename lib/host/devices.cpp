#include "host/devices.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "base/files.h"
#include "base/text.h"
#include "host/process.h"
#include "host/verbs.h"

namespace rdmacg::host {
namespace {

const char* sysfs() {
  const char* path = secure_getenv("SYSFS_PATH");
  return path == nullptr ? "/sys" : path;
}

// From the provider's file, such as libmlx5.so.1 or librxe-rdmav34.so. In sysfs, a software device can show the
// driver of its network card.
std::string driver_of(const ibv_context& context) {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(context.ops.poll_cq), &library) == 0) return "";
  const std::string name = std::filesystem::path(library.dli_fname).filename();
  return name.starts_with("lib") ? name.substr(3, name.find_first_of("-.") - 3) : "";
}

DeviceTraits traits_of(const ibv_context& context, const ibv_device_attr_ex& attributes) {
  const ibv_device_attr& device = attributes.orig_attr;
  const auto count = [](int value) { return static_cast<Count>(std::max(value, 0)); };
  const std::string folder = device_folder(context.device->name);
  return {.driver = driver_of(context),
          .firmware = from_bytes(&device.fw_ver[0]),
          .bus_address = std::filesystem::path(read_link(folder + "/device")).filename(),
          // The attribute stops at 255, and rdma-core 33 has no wider one.
          .ports = std::max<Count>(device.phys_port_cnt, list_folder(folder + "/ports").size()),
          .num_comp_vectors = count(context.num_comp_vectors),
          .max_cqe = count(device.max_cqe),
          .max_qp_wr = count(device.max_qp_wr),
          .max_sge = count(device.max_sge),
          .max_srq_wr = count(device.max_srq_wr),
          .max_srq_sge = count(device.max_srq_sge),
          .max_mr_size = device.max_mr_size,
          .max_qp_rd_atom = count(device.max_qp_rd_atom),
          .max_qp_init_rd_atom = count(device.max_qp_init_rd_atom),
          .max_pkeys = device.max_pkeys,
          .has_on_demand_paging = (attributes.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0};
}

Result<DeviceAnswer> query(ibv_device* device) {
  // libibverbs would wait five seconds for a missing node to appear.
  const std::string node = fmt::format("/dev/infiniband/{}", device->dev_name);
  if (!identify(AT_FDCWD, node)) return system_failure("cannot open {}", node);
  const std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(ibv_open_device(device), ibv_close_device);
  if (!context) return system_failure("cannot open {}", node);
  ibv_device_attr_ex attributes{};
  if (const int error = ibv_query_device_ex(context.get(), nullptr, &attributes))
    return failure("{}", std::strerror(error));
  const DeviceTraits traits = traits_of(*context, attributes);
  return DeviceAnswer{with_quirks(advertised_sizes(attributes.orig_attr), traits), traits};
}

}  // namespace

TableSizes with_quirks(TableSizes sizes, const DeviceTraits& traits) {
  if (table_of(traits.driver, Resource::fmr) != Resource::fmr) sizes[Resource::fmr].reset();
  // The driver works that out from the pages that the whole device can register.
  if (traits.driver == "efa" && traits.max_mr_size != 0) sizes[Resource::mr_mem] = traits.max_mr_size;
  return sizes;
}

std::vector<DeviceNode> list_devices() {
  std::vector<DeviceNode> devices;
  for (const std::string& node : list_folder(verbs_folder(""))) {
    const std::string path = verbs_folder(node);
    const std::string number = read_value(path + "/dev");
    const std::string name = read_value(path + "/ibdev");
    const auto halves = split(number, ":");
    const auto file = identify(AT_FDCWD, path);
    if (halves.size() != 2 || name.empty() || !file) continue;
    const auto half = [&](std::size_t which) { return parse_number<unsigned>(halves[which]).value_or(0); };
    devices.push_back({{makedev(half(0), half(1)), file->inode}, from_bytes(name), node});
  }
  return devices;
}

std::optional<NodeAccess> access_to(const std::string& node) {
  struct stat status {};
  if (contains(node, "/") || stat(("/dev/infiniband/" + node).c_str(), &status) != 0) return std::nullopt;
  return NodeAccess{status.st_mode & 0777, status.st_uid, status.st_gid};
}

std::string device_folder(const std::string& name) {
  return fmt::format("{}/class/infiniband/{}", sysfs(), to_bytes(name));
}

std::string verbs_folder(const std::string& node) { return fmt::format("{}/class/infiniband_verbs/{}", sysfs(), node); }

// The first BAR has the doorbell pages, and a setting of the firmware gives its size.
std::string model_of(const std::string& name) {
  const std::string folder = device_folder(name);
  const auto value = [&](const char* file) { return from_bytes(read_value(fmt::format("{}/{}", folder, file))); };
  std::error_code error;
  const std::uintmax_t bar = std::filesystem::file_size(folder + "/device/resource0", error);
  if (error) return fmt::format("{}, firmware {}", name, value("fw_ver"));
  return fmt::format("{}:{}, board {}, BAR of {}, firmware {}", value("device/vendor"), value("device/device"),
                     value("board_id"), format_bytes(bar), value("fw_ver"));
}

Result<DeviceAnswer> query_device(const std::string& name) {
  const VerbsDevices devices;
  if (ibv_device* device = devices.named(name)) return query(device);
  return failure("libibverbs does not list it: its provider or its node in /dev/infiniband is missing");
}

}  // namespace rdmacg::host
