#include "daemon/offline_switch.h"

#include "base/files.h"
#include "daemon/meters/kernel/loaded.h"
#include "daemon/runtime_folder.h"
#include "daemon/upkeep/off_switch.h"
#include "loader/pins.h"
#include "protocol/shim_message.h"

namespace rdmacg::daemon {
namespace {

Result<> switch_flags(const std::string& runtime_dir, bool is_disabled) {
  for (const char* name : {kDenyFlag, kDenyRunsFlag}) {
    const std::string on = fmt::format("{}/{}", runtime_dir, name);
    const std::string off = on + kDisabledEnding;
    if (rename((is_disabled ? on : off).c_str(), (is_disabled ? off : on).c_str()) != 0 && errno != ENOENT) {
      return system_failure("cannot rename {}", is_disabled ? on : off);
    }
  }
  return store_disabled(runtime_dir, is_disabled);
}

Result<> switch_gates(const std::string& runtime_dir, bool is_disabled) {
  const auto tables = loader::MappedTables::open();
  if (!tables && access(fmt::format("{}/{}", runtime_dir, kKernelMeterFlag).c_str(), F_OK) == 0 &&
      !list_folder(loader::kPinFolder).empty()) {
    return failure("the kernel meter is of another release; take it out with rdmacgd --unload-meter");
  }
  if (!tables || !is_owner(tables->shared(), runtime_dir)) return {};
  bpf::Shared& shared = tables->shared();
  loader::atomically(shared.is_disabled) = is_disabled ? 1 : 0;
  Result<> done;
  if (is_disabled) loader::detach_gates(shared.generation);
  if (!is_disabled && shared.wants_gates != 0) done = loader::attach_gates(shared.generation);
  ++loader::atomically(shared.gate_epoch);
  return done;
}

std::string path_of(const store::SavedState& saved, std::uint64_t id) {
  std::string path;
  for (std::size_t depth = 0; id != 0 && saved.groups.contains(id) && depth <= GroupTree::kMaxDepth; ++depth) {
    path.insert(0, "/" + saved.groups.at(id).name);
    id = saved.groups.at(id).parent;
  }
  return path;
}

// The state log says what we wrote in each rdma.max, and what was there before. A value that is neither stays.
Result<> switch_backstops(const std::string& runtime_dir, bool is_disabled) {
  const std::string text = read_file(fmt::format("{}/{}", runtime_dir, kStateLog), AT_FDCWD, 1 << 30).value_or("");
  const std::string name = store::hierarchy_of_state(text);
  const store::SavedState saved = store::parse_state(text, {read_value("/proc/sys/kernel/random/boot_id"), name}).state;
  if (saved.backstops.empty()) return {};
  const Result<host::Hierarchy> hierarchy = host::Hierarchy::find(name);
  if (!hierarchy) return tl::make_unexpected(hierarchy.error());
  Result<> done;
  for (const auto& [ids, backstop] : saved.backstops) {
    const std::string path = path_of(saved, backstop.group);
    const auto info = path.empty() ? std::nullopt : hierarchy->info(path);
    if (!info || info->id != saved.groups.at(backstop.group).cgroup_id || !saved.devices.contains(backstop.device))
      continue;
    const std::string& device = saved.devices.at(backstop.device).name;
    for (const auto& [key, written] : backstop.written) {
      const std::optional<Count> now = host::read_rdma_value(*hierarchy, path, "rdma.max", device, key);
      const std::optional<Count> wanted = is_disabled ? written.theirs : written.ours;
      if (now == wanted || (is_disabled ? written.ours && now != written.ours : now != written.theirs)) continue;
      const Result<> changed =
          write_value(hierarchy->file(path, "rdma.max"),
                      fmt::format("{} {}={}", to_bytes(device), key_of(key), wanted ? std::to_string(*wanted) : "max"));
      if (!changed && errno != ENODEV) done = changed;
    }
  }
  return done;
}

}  // namespace

std::vector<std::string> switch_without_daemon(const Options& options, bool is_disabled) {
  const std::string& runtime_dir = options.runtime_dir;
  std::string state_dir = read_link(fmt::format("{}/{}", runtime_dir, kStateLink));
  // Another runtime folder is another daemon's, and that one stores the flag when it starts.
  if (state_dir.empty() && runtime_dir == kDefaultRuntimeDir) state_dir = options.state_dir;
  std::vector<std::string> problems;
  // The disk comes after what is urgent. The flags come last, since a daemon that is running then looks at the disk.
  for (const Result<>& done : {switch_gates(runtime_dir, is_disabled), switch_backstops(runtime_dir, is_disabled),
                               state_dir.empty() ? Result<>() : store_disabled(state_dir, is_disabled),
                               switch_flags(runtime_dir, is_disabled)}) {
    if (!done) problems.push_back(done.error());
  }
  return problems;
}

}  // namespace rdmacg::daemon
