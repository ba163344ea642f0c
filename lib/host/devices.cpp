#include "host/devices.h"

#include <infiniband/verbs.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <climits>
#include <memory>

#include "base/files.h"
#include "base/text.h"
#include "host/process.h"

namespace rdmacg::host {
namespace {

TableSizes table_sizes(const ibv_device_attr& device) {
  TableSizes sizes;
  for (const auto& [resource, size] : {std::pair{Resource::cq, device.max_cq},
                                       {Resource::qp, device.max_qp},
                                       {Resource::mr, device.max_mr},
                                       {Resource::ah, device.max_ah},
                                       {Resource::srq, device.max_srq},
                                       {Resource::pd, device.max_pd}}) {
    if (size > 0 && size < INT_MAX) sizes[resource] = size;
  }
  return sizes;
}

Result<TableSizes> query(ibv_device* device) {
  // libibverbs would wait five seconds for a missing node to appear.
  const std::string node = fmt::format("/dev/infiniband/{}", device->dev_name);
  if (!identify(AT_FDCWD, node)) return system_failure("cannot open {}", node);
  const std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(ibv_open_device(device), ibv_close_device);
  if (!context) return system_failure("cannot open {}", node);
  ibv_device_attr attributes{};
  if (const int error = ibv_query_device(context.get(), &attributes)) return failure("{}", std::strerror(error));
  return table_sizes(attributes);
}

}  // namespace

std::vector<DeviceNode> list_devices() {
  const char* sysfs = secure_getenv("SYSFS_PATH");
  const std::string folder = fmt::format("{}/class/infiniband_verbs", sysfs == nullptr ? "/sys" : sysfs);
  std::vector<DeviceNode> devices;
  for (const std::string& node : list_folder(folder)) {
    const std::string path = fmt::format("{}/{}", folder, node);
    const std::string number = read_value(path + "/dev");
    const std::string name = read_value(path + "/ibdev");
    const auto halves = split(number, ":");
    const auto file = identify(AT_FDCWD, path);
    if (halves.size() != 2 || name.empty() || !file) continue;
    const auto half = [&](std::size_t which) { return parse_number<unsigned>(halves[which]).value_or(0); };
    devices.push_back({{makedev(half(0), half(1)), file->inode}, from_bytes(name)});
  }
  return devices;
}

std::set<std::string> device_names() {
  std::set<std::string> names;
  for (DeviceNode& device : list_devices()) names.insert(std::move(device.name));
  return names;
}

// The first 32 devices share their major number with the management devices. The others have one of their own.
bool is_verbs_number(dev_t number) {
  constexpr unsigned kSharedMajor = 231;
  constexpr unsigned kFirstMinor = 192;
  if (major(number) == kSharedMajor) return minor(number) >= kFirstMinor && minor(number) < kFirstMinor + 32;
  const std::string drivers = read_value("/proc/devices");
  const std::string wanted = fmt::format("{} infiniband_verbs", major(number));
  return std::ranges::any_of(split(drivers, "\n"), [&](std::string_view line) { return trimmed(line) == wanted; });
}

Result<TableSizes> query_table_sizes(const std::string& name) {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(&count), ibv_free_device_list);
  for (int i = 0; list && i < count; ++i) {
    if (from_bytes(ibv_get_device_name(list.get()[i])) == name) return query(list.get()[i]);
  }
  return failure("libibverbs does not list it: its provider or its node in /dev/infiniband is missing");
}

}  // namespace rdmacg::host
