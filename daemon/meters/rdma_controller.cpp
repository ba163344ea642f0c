#include "daemon/meters/rdma_controller.h"

#include <algorithm>

#include "base/files.h"
#include "base/text.h"

namespace rdmacg::daemon {

// "rxe0 hca_handle=2 hca_object=max"
RdmaValues read_rdma_file(const std::string& file) {
  RdmaValues values;
  const std::string lines = read_value(file);
  for (const std::string_view line : split(lines, "\n")) {
    const auto words = split(line, " =");
    for (const Resource resource : policy::kBackstopResources) {
      const auto key = std::ranges::find(words, key_of(resource));
      const auto value = words.end() - key >= 2 ? parse_number<Count>(key[1]) : std::nullopt;
      if (value) values[from_bytes(words.front())][resource] = value;
    }
  }
  return values;
}

RdmaController::RdmaController(const host::Hierarchy& hierarchy) : hierarchy_(host::Hierarchy::find("rdma")) {
  if (!hierarchy_) hierarchy_ = host::Hierarchy::find("unified");
  has_our_groups_ = hierarchy_ && hierarchy_->mount() == hierarchy.mount();
}

RdmaValues RdmaController::read(const Group& group, const char* name) const {
  if (!has_our_groups_ || group.is_run() || group.parent == nullptr || !group.started || group.gone) return {};
  return read_rdma_file(hierarchy_->file(group.path, name));
}

// The kernel charges the cgroup that the process is in now, which need not be the one that opened the device.
std::optional<model::Breach> RdmaController::tightest_limit(const host::Process& process, const Device& device,
                                                            Resource key) const {
  if (!hierarchy_) return std::nullopt;
  const auto room = [](const model::Breach& breach) { return breach.limit - std::min(breach.limit, breach.held); };
  std::optional<model::Breach> tightest;
  const std::string own = hierarchy_->path_of(process).value_or("/");
  for (std::string_view path = own; path != "/"; path = host::parent_path(path)) {
    const auto value = [&](const char* name) { return read_rdma_file(hierarchy_->file(path, name))[device.name][key]; };
    const std::optional<Count> limit = value("rdma.max");
    if (!limit) continue;
    const model::Breach breach{*limit, value("rdma.current").value_or(0), std::string(path), key};
    if (!tightest || room(breach) < room(*tightest)) tightest = breach;
  }
  return tightest;
}

std::optional<model::Breach> RdmaController::limit_met_by(pid_t pid, const Device& device, Resource key) const {
  const auto process = host::Process::open(pid);
  const auto limit = process ? tightest_limit(*process, device, key) : std::nullopt;
  // Other processes may have freed a few objects since.
  return limit && limit->held + std::max<Count>(limit->limit / 50, 1) >= limit->limit ? limit : std::nullopt;
}

std::optional<model::Breach> RdmaController::limit_of(const Group& group, const Device& device, Resource key) const {
  if (!has_our_groups_ || group.gone) return std::nullopt;
  const auto limit = read_rdma_file(hierarchy_->file(group.path, "rdma.max"))[device.name][key];
  return limit ? std::optional(model::Breach{*limit, 0, group.path, key}) : std::nullopt;
}

}  // namespace rdmacg::daemon
