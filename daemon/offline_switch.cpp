#include "daemon/offline_switch.h"

#include "base/files.h"
#include "daemon/meters/kernel/loaded.h"
#include "daemon/old_backstops.h"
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
  if (!tables && file_exists(fmt::format("{}/{}", runtime_dir, kKernelMeterFlag)) &&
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

// For a node on which no daemon has run since an upgrade.
Result<> lift_old_backstops(const std::string& runtime_dir) {
  const std::string text = read_file(fmt::format("{}/{}", runtime_dir, kStateLog), AT_FDCWD, 1 << 30).value_or("");
  const std::string name = store::hierarchy_of_state(text);
  const store::SavedState saved = store::parse_state(text, {read_value("/proc/sys/kernel/random/boot_id"), name}).state;
  if (saved.backstops.empty()) return {};
  return host::Hierarchy::find(name).and_then(
      [&](const host::Hierarchy& hierarchy) { return take_back_old_backstops(hierarchy, saved); });
}

}  // namespace

std::vector<std::string> switch_without_daemon(const Options& options, bool is_disabled) {
  const std::string& runtime_dir = options.runtime_dir;
  std::string state_dir = read_link(fmt::format("{}/{}", runtime_dir, kStateLink));
  // Another runtime folder is another daemon's, and that one stores the flag when it starts.
  if (state_dir.empty() && runtime_dir == kDefaultRuntimeDir) state_dir = options.state_dir;
  std::vector<std::string> problems;
  // The disk comes after what is urgent. The flags come last, since a daemon that is running then looks at the disk.
  for (const Result<>& done :
       {switch_gates(runtime_dir, is_disabled), is_disabled ? lift_old_backstops(runtime_dir) : Result<>(),
        state_dir.empty() ? Result<>() : store_disabled(state_dir, is_disabled),
        switch_flags(runtime_dir, is_disabled)}) {
    if (!done) problems.push_back(done.error());
  }
  return problems;
}

}  // namespace rdmacg::daemon
