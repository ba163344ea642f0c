#include "daemon/meters/shim/blind_spots.h"

#include <libmount.h>

#include <algorithm>
#include <bit>
#include <filesystem>

#include "base/text.h"
#include "daemon/devices/resource_tracker.h"

namespace rdmacg::daemon {
namespace {

const Account* account_of(const ScannedProcess& process, const OpenContext& context, const Accounts& accounts) {
  const auto& all = accounts.all();
  for (const std::uint64_t tag : context.tags) {
    if (const auto account = all.find(tag); account != all.end()) return &account->second;
  }
  for (const auto& [id, location] : process.pages) {
    const auto account = all.find(id);
    if (account != all.end() && account->second.page->tagged == 0 && account->second.page->context_fd == context.fd) {
      return &account->second;
    }
  }
  return nullptr;
}

bool is_still_open(const host::Process& process, const OpenContext& context) {
  const auto file = host::identify(process.folder(), fmt::format("fd/{}", context.fd));
  return file && file->character_device == context.device && read_tags(process, context.fd) == context.tags;
}

// A file system, and a path from its root.
using MountedPath = std::pair<dev_t, std::filesystem::path>;

std::optional<MountedPath> resolve(const std::string& mountinfo, const std::filesystem::path& path) {
  const std::unique_ptr<libmnt_table, void (*)(libmnt_table*)> table(mnt_new_table_from_file(mountinfo.c_str()),
                                                                     mnt_unref_table);
  const std::unique_ptr<libmnt_iter, void (*)(libmnt_iter*)> each(mnt_new_iter(MNT_ITER_FORWARD), mnt_free_iter);
  std::optional<MountedPath> found;
  std::size_t longest = 0;
  for (libmnt_fs* mount = nullptr; table && mnt_table_next_fs(table.get(), each.get(), &mount) == 0;) {
    const std::string point = mnt_fs_get_target(mount);
    const std::filesystem::path below = path.lexically_relative(point);
    if (point.size() < longest || below.empty() || *below.begin() == "..") continue;
    longest = point.size();
    found = {mnt_fs_get_devno(mount), (mnt_fs_get_root(mount) / below / "").lexically_normal()};
  }
  return found;
}

// Whether `path` leads the process to the folder where it leads us. It compares mount tables and looks up
// no file, so a file system that the process's owner serves cannot make it wait.
bool sees_our_folder(const host::Process& process, const std::string& path) {
  return resolve(fmt::format("/proc/self/fd/{}/mountinfo", process.folder()), path) ==
         resolve("/proc/self/mountinfo", path);
}

std::string describe(CommandId id) {
  if (id.by_write == 0) return fmt::format("driver {}, object {:#x}, method {:#x}", id.driver, id.object, id.method);
  return fmt::format("driver {}, {}write command {}", id.driver, id.method >= CommandId::kExtended ? "extended " : "",
                     id.method % CommandId::kExtended);
}

bool is_cut_off(const Account& account) { return !account.has_asked && account.page->counters.overdrawn != 0; }

}  // namespace

KnownOpeners known_openers(const Accounts& accounts, const DeviceList& devices) {
  KnownOpeners known;
  for (const Device* device : devices.listed()) known.contexts[device->name] = {};
  for (const auto& [id, account] : accounts.all()) {
    if (account.device.listed) ++known.contexts[account.device.name][account.opener.pid];
    if (is_cut_off(account)) known.cut_off.insert(account.pid());
  }
  return known;
}

std::optional<std::set<pid_t>> find_candidates(const KnownOpeners& known) {
  std::set<pid_t> pids = known.cut_off;
  for (const auto& [device, ours] : known.contexts) {
    auto owners = list_owners(device, Resource::hca_handle, Clock::time_point::max());
    if (!owners) return std::nullopt;
    // The tracker cannot say who has a context whose opener has ended.
    Count orphans = 0;
    for (const auto& [pid, count] : ours) orphans += owners->processes.contains(pid) ? 0 : count;
    if (owners->processes[0] > orphans) return std::nullopt;
    for (const auto& [pid, count] : owners->processes) {
      if (pid != 0 && (!ours.contains(pid) || count > ours.at(pid))) pids.insert(pid);
    }
  }
  return pids;
}

std::vector<Suspect> find_suspects(const ProcessScan& scan, const Accounts& accounts, const DeviceList& devices) {
  std::map<dev_t, std::string> names;
  for (const Device* device : devices.listed()) names[device->identity.number] = device->name;
  std::vector<Suspect> suspects;
  for (const ScannedProcess& process : scan.processes) {
    for (const OpenContext& context : process.contexts) {
      const Account* account = account_of(process, context, accounts);
      if ((account == nullptr || is_cut_off(*account)) && names.contains(context.device)) {
        suspects.push_back({process.pid, context, names.at(context.device), account != nullptr});
      }
    }
  }
  return suspects;
}

std::vector<model::Unmetered> confirm_unmetered(const std::vector<Suspect>& suspects, const host::Hierarchy& hierarchy,
                                                const std::string& runtime_dir) {
  std::vector<model::Unmetered> unmetered;
  std::set<std::pair<pid_t, std::string>> judged;
  for (const Suspect& suspect : suspects) {
    const auto process = host::Process::open(suspect.pid);
    if (!process || !is_still_open(*process, suspect.context) || !judged.emplace(suspect.pid, suspect.device).second)
      continue;
    // A shim that went on while the daemon was away is bound again at its next request, if it can see the socket.
    if (suspect.has_shim && sees_our_folder(*process, runtime_dir)) continue;
    unmetered.push_back({suspect.pid, process->uid(), process->command(), hierarchy.path_of(*process).value_or("/"),
                         suspect.device, suspect.has_shim ? std::optional(from_bytes(runtime_dir)) : std::nullopt});
  }
  return unmetered;
}

std::vector<model::UnknownCommand> find_unknown_commands(const Accounts& accounts) {
  std::vector<model::UnknownCommand> found;
  for (const auto& entry : accounts.all()) {
    const Account& account = entry.second;
    const auto add = [&](std::string description) {
      found.push_back({account.pid(), account.opener.command, account.device.name, std::move(description)});
    };
    for (const std::uint64_t packed : account.page->unknown_commands) {
      if (packed != 0) add(describe(std::bit_cast<CommandId>(packed)));
    }
    if (const Count untracked = account.page->untracked) {
      add(fmt::format("{} creates that found no room in the handle table", untracked));
    }
  }
  return found;
}

}  // namespace rdmacg::daemon
