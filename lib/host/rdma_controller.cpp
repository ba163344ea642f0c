#include "host/rdma_controller.h"

#include <sys/utsname.h>
#include <sys/xattr.h>

#include <algorithm>

#include "base/files.h"
#include "base/text.h"

namespace rdmacg::host {
namespace {

// systemd moves processes into a unit's own cgroup, and the owner of a delegated one may at any time.
bool has_other_owner(const Hierarchy& hierarchy, std::string_view path) {
  const auto info = hierarchy.info(path);
  return !info || !info->root_only || path.ends_with(".service") || path.ends_with(".scope") ||
         getxattr(hierarchy.file(path).c_str(), "user.delegate", nullptr, 0) >= 0;
}

// "rxe0 hca_handle=2 hca_object=max"
RdmaLimits read_values(const std::string& file) {
  RdmaLimits values;
  const std::string lines = read_value(file);
  for (const std::string_view line : split(lines, "\n")) {
    const auto words = split(line, " =");
    for (const Resource resource : {Resource::hca_handle, Resource::hca_object}) {
      const auto key = std::ranges::find(words, key_of(resource));
      const auto value = words.end() - key >= 2 ? parse_number<Count>(key[1]) : std::nullopt;
      if (value) values[from_bytes(words.front())][resource] = value;
    }
  }
  return values;
}

}  // namespace

Result<Hierarchy> find_rdma_hierarchy() {
  auto own = Hierarchy::find("rdma");
  return own ? own : Hierarchy::find("unified");
}

bool has_rdma_controller(const Hierarchy& hierarchy) {
  return find_rdma_hierarchy().map(&Hierarchy::mount) == hierarchy.mount();
}

bool kernel_frees_rdma_pools() {
  utsname system{};
  uname(&system);
  const auto numbers = split(system.release, ".-+");
  if (numbers.size() < 2) return false;
  return std::pair(parse_number<int>(numbers[0]).value_or(0), parse_number<int>(numbers[1]).value_or(0)) >=
         std::pair(7, 2);
}

std::optional<Count> read_rdma_value(const Hierarchy& hierarchy, std::string_view path, std::string_view file,
                                     std::string_view device, Resource resource) {
  return read_values(hierarchy.file(path, file))[std::string(device)][resource];
}

RdmaLimits read_rdma_limits(const Hierarchy& hierarchy, std::string_view path) {
  return read_values(hierarchy.file(path, "rdma.max"));
}

std::vector<KernelLimit> kernel_limits(const Hierarchy& hierarchy, const Process& process, std::string_view device,
                                       Resource key) {
  std::vector<KernelLimit> limits;
  const std::string own = hierarchy.path_of(process).value_or("/");
  for (std::string_view path = own; path != "/"; path = parent_path(path)) {
    if (const auto limit = read_rdma_value(hierarchy, path, "rdma.max", device, key)) {
      limits.push_back(
          {std::string(path), *limit, read_rdma_value(hierarchy, path, "rdma.current", device, key).value_or(0)});
    }
  }
  return limits;
}

Result<> enable_rdma_below(const Hierarchy& hierarchy, std::string_view path, bool may_take_processes) {
  const std::string control = hierarchy.file(path, "cgroup.subtree_control");
  const std::string enabled = read_value(control);
  if (contains(enabled, "rdma")) return {};
  const bool is_inner_node = path == "/" || path.ends_with(".slice") || !enabled.empty();
  if (!is_inner_node && (may_take_processes || has_other_owner(hierarchy, path))) {
    return failure("enabling the rdma controller in {} would stop its owner from moving processes into it", path);
  }
  if (write_value(control, "+rdma")) return {};
  if (errno == EBUSY)
    return failure("the rdma controller cannot be enabled in {} while it holds processes itself", path);
  return system_failure("cannot enable the rdma controller in {}", path);
}

}  // namespace rdmacg::host
