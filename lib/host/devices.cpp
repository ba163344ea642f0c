#include "host/devices.h"

#include <infiniband/verbs.h>
#include <sys/sysmacros.h>

#include <climits>
#include <memory>

#include "base/files.h"
#include "base/text.h"
#include "host/process.h"

namespace rdmacg::host {
namespace {

std::optional<ibv_device_attr> query(const std::string& name) {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(&count), ibv_free_device_list);
  for (int i = 0; list && i < count; ++i) {
    if (from_bytes(ibv_get_device_name(list.get()[i])) != name) continue;
    // libibverbs would wait five seconds for a missing node to appear.
    if (!identify(AT_FDCWD, fmt::format("/dev/infiniband/{}", list.get()[i]->dev_name))) break;
    const std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(ibv_open_device(list.get()[i]), ibv_close_device);
    if (ibv_device_attr attributes{}; context && ibv_query_device(context.get(), &attributes) == 0) return attributes;
  }
  return std::nullopt;
}

PerResource<std::optional<Count>> table_sizes(const ibv_device_attr& device) {
  PerResource<std::optional<Count>> sizes;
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

}  // namespace

std::map<dev_t, std::string> list_devices() {
  const char* sysfs = secure_getenv("SYSFS_PATH");
  const std::string folder = fmt::format("{}/class/infiniband_verbs", sysfs == nullptr ? "/sys" : sysfs);
  std::map<dev_t, std::string> devices;
  for (const std::string& node : list_folder(folder)) {
    const std::string number = read_value(fmt::format("{}/{}/dev", folder, node));
    const std::string name = read_value(fmt::format("{}/{}/ibdev", folder, node));
    const auto halves = split(number, ":");
    if (halves.size() != 2 || name.empty()) continue;
    devices[makedev(parse_number<unsigned>(halves[0]).value_or(0), parse_number<unsigned>(halves[1]).value_or(0))] =
        from_bytes(name);
  }
  return devices;
}

bool Devices::refresh() {
  auto names = list_devices();
  if (names == names_) return false;
  names_ = std::move(names);
  tables_.clear();
  return true;
}

std::set<std::string> Devices::names() const {
  std::set<std::string> names;
  for (const auto& [number, name] : names_) names.insert(name);
  return names;
}

std::set<dev_t> Devices::numbers() const {
  std::set<dev_t> numbers;
  for (const auto& [number, name] : names_) numbers.insert(number);
  return numbers;
}

std::string Devices::name_of(dev_t number) const {
  const auto found = names_.find(number);
  return found != names_.end() ? found->second : fmt::format("char-{}-{}", major(number), minor(number));
}

std::optional<Count> Devices::table_size(const std::string& name, Resource resource) {
  if (!info_of(resource).has_table) return std::nullopt;
  if (!tables_.contains(name)) {
    // A failure is not kept: a device that has just appeared may not have its node yet.
    const auto attributes = query(name);
    if (!attributes) return std::nullopt;
    tables_[name] = table_sizes(*attributes);
  }
  return tables_[name][resource];
}

}  // namespace rdmacg::host
