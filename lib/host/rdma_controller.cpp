#include "host/rdma_controller.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"

namespace rdmacg::host {
namespace {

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

}  // namespace rdmacg::host
