#include "daemon/old_backstops.h"

#include "base/files.h"
#include "daemon/groups/group_tree.h"
#include "daemon/meters/rdma_controller.h"

namespace rdmacg::daemon {
namespace {

std::string path_of(const store::SavedState& saved, std::uint64_t id) {
  std::string path;
  for (std::size_t depth = 0; id != 0 && saved.groups.contains(id) && depth <= GroupTree::kMaxDepth; ++depth) {
    path.insert(0, "/" + saved.groups.at(id).name);
    id = saved.groups.at(id).parent;
  }
  return path;
}

}  // namespace

Result<> take_back_old_backstops(const host::Hierarchy& hierarchy, const store::SavedState& saved) {
  Result<> done;
  for (const auto& [ids, backstop] : saved.backstops) {
    const std::string path = path_of(saved, backstop.group);
    const auto info = path.empty() ? std::nullopt : hierarchy.info(path);
    if (!info || info->id != saved.groups.at(backstop.group).cgroup_id || !saved.devices.contains(backstop.device))
      continue;
    const std::string& device = saved.devices.at(backstop.device).name;
    for (const auto& [key, written] : backstop.written) {
      const std::optional<Count> now = read_rdma_file(hierarchy.file(path, "rdma.max"))[device][key];
      if (!now || (written.ours && now != written.ours)) continue;
      const std::string before = written.theirs ? std::to_string(*written.theirs) : "max";
      const Result<> changed =
          write_value(hierarchy.file(path, "rdma.max"), fmt::format("{} {}={}", to_bytes(device), key_of(key), before));
      if (!changed) done = changed;
    }
  }
  return done;
}

}  // namespace rdmacg::daemon
