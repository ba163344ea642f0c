#include "host/cgroups.h"

#include <libmount.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include "base/files.h"
#include "base/text.h"
#include "host/pbs_hook.h"

namespace rdmacg::host {
namespace {

// Whether a list such as "rw,cpu,cpuacct" or "name=systemd" names the v1 hierarchy.
bool lists(std::string_view list, const std::string& controller) {
  return std::ranges::any_of(split(list, ","),
                             [&](std::string_view item) { return item == controller || item == "name=" + controller; });
}

struct Mount {
  std::string point;
  std::string root;
};

// The cgroup mounts in a mountinfo file.
class Mounts {
 public:
  explicit Mounts(std::string_view mountinfo) {
    std::string text(mountinfo);
    const std::unique_ptr<FILE, int (*)(FILE*)> stream(fmemopen(text.data(), text.size(), "r"), std::fclose);
    if (table_ && stream) mnt_table_parse_stream(table_.get(), stream.get(), "mountinfo");
  }

  // Of "unified" or of a v1 hierarchy. If it is mounted several times, the mount that shows the most of it.
  [[nodiscard]] std::optional<Mount> find(const std::string& name) const {
    const std::unique_ptr<libmnt_iter, void (*)(libmnt_iter*)> iterator(mnt_new_iter(MNT_ITER_FORWARD), mnt_free_iter);
    std::optional<Mount> best;
    for (libmnt_fs* fs = nullptr; mnt_table_next_fs(table_.get(), iterator.get(), &fs) == 0;) {
      const bool wanted = name == "unified" ? mnt_fs_match_fstype(fs, "cgroup2") != 0
                                            : mnt_fs_match_fstype(fs, "cgroup") != 0 &&
                                                  lists(or_empty(mnt_fs_get_fs_options(fs)), name);
      const std::string_view root = or_empty(mnt_fs_get_root(fs));
      if (wanted && (!best || root.size() < best->root.size()))
        best = {std::string(or_empty(mnt_fs_get_target(fs))), std::string(root)};
    }
    return best;
  }

 private:
  static std::string_view or_empty(const char* text) { return text == nullptr ? "" : text; }

  std::unique_ptr<libmnt_table, void (*)(libmnt_table*)> table_{mnt_new_table(), mnt_unref_table};
};

// Schedulers on cgroup v1 track their jobs in the freezer. OpenPBS is the exception: its hook knows only v1, and leaves
// the freezer off by default. Its jobs' folder appears only when pbs_mom starts, so its settings count as well.
std::string choose_hierarchy(const Mounts& mounts) {
  std::string usual = mounts.find("unified") || !mounts.find("freezer") ? "unified" : "freezer";
  if (!mounts.find("cpuacct") && !mounts.find("memory") && !mounts.find("cpuset")) return usual;

  const auto hook = read_pbs_hook();
  const auto gets_pbs_jobs = [&](const std::string& name) {
    const auto mount = mounts.find(name);
    return mount && ((hook && hook->uses(name)) || has_pbs_job_folder(mount->point));
  };
  // systemd's tree comes first of the others, because it also holds services, logins and containers.
  for (std::string name : {usual.c_str(), "systemd", "cpuacct", "memory", "cpuset"}) {
    if (gets_pbs_jobs(name)) return name;
  }
  return usual;
}

}  // namespace

Result<Hierarchy> Hierarchy::find(std::string_view name) { return find(name, read_value("/proc/self/mountinfo")); }

Result<Hierarchy> Hierarchy::find(std::string_view name, std::string_view mountinfo) {
  const Mounts mounts(mountinfo);
  const std::string chosen = name == "auto" ? choose_hierarchy(mounts) : std::string(name);
  const auto mount = mounts.find(chosen);
  if (!mount) return failure("the {} cgroup hierarchy is not mounted", chosen);
  Hierarchy hierarchy;
  hierarchy.controller_ = chosen == "unified" ? "" : chosen;
  hierarchy.mount_ = mount->point;
  hierarchy.root_ = mount->root == "/" ? "" : mount->root;
  hierarchy.cpuset_mount_ = hierarchy.is_unified() ? mount->point : mounts.find("cpuset").value_or(*mount).point;
  return hierarchy;
}

std::uint32_t Hierarchy::number() const {
  const std::string lines = is_unified() ? "" : read_value("/proc/self/cgroup");
  for (const std::string_view line : split(lines, "\n")) {
    const auto fields = split(line, ":");
    if (lists(fields.at(1), controller_)) return parse_number<std::uint32_t>(fields[0]).value_or(0);
  }
  return 0;
}

std::string Hierarchy::file(std::string_view path, std::string_view name) const {
  return mount_ + to_bytes(name.empty() ? std::string(path) : child_path(path, name));
}

// Each line is "ID:CONTROLLERS:PATH". The kernel gives the path in our cgroup namespace, not in the process's.
Result<std::string> Hierarchy::path_of(const Process& process) const {
  const std::string lines = process.cgroup_lines();
  for (std::string_view line : split(lines, "\n")) {
    line.remove_prefix(line.find(':') + 1);
    const std::string_view controllers = line.substr(0, line.find(':'));
    if (is_unified() ? !controllers.empty() : !lists(controllers, controller_)) continue;
    const std::string path = std::string(line.substr(controllers.size() + 1)) + "/";
    if (!path.starts_with(root_ + "/") || path.starts_with("/../")) break;
    const std::string below = path.substr(root_.size(), path.size() - root_.size() - 1);
    return below.empty() ? "/" : from_bytes(below);
  }
  return failure("process {} is in no cgroup that rdmacgd can see", process.pid());
}

std::optional<CgroupInfo> Hierarchy::info(std::string_view path) const {
  struct stat status {};
  if (lstat(file(path).c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return std::nullopt;
  return CgroupInfo{status.st_ino, status.st_uid == 0 && (status.st_mode & S_IWOTH) == 0 &&
                                       (status.st_gid == 0 || (status.st_mode & S_IWGRP) == 0)};
}

std::vector<std::string> Hierarchy::children(std::string_view path) const {
  std::vector<std::string> names = list_folder(file(path), AT_FDCWD, Entries::folders);
  std::ranges::transform(names, names.begin(), from_bytes);
  return names;
}

Count Hierarchy::cpus(std::string_view path) const {
  const char* name = is_unified() ? "cpuset.cpus.effective" : "cpuset.effective_cpus";
  for (;; path = parent_path(path)) {
    if (const Count count = count_cpus(read_value(cpuset_mount_ + to_bytes(child_path(path, name))))) return count;
    if (path == "/") return static_cast<Count>(sysconf(_SC_NPROCESSORS_ONLN));
  }
}

std::optional<Count> Hierarchy::own_cpus(std::string_view path) const {
  const Count count = count_cpus(read_value(cpuset_mount_ + to_bytes(child_path(path, "cpuset.cpus"))));
  return count == 0 ? std::nullopt : std::optional(count);
}

double Hierarchy::requested_cpus(std::string_view path) const {
  const double weight = parse_number<unsigned>(read_value(file(path, "cpu.weight"))).value_or(1);
  return (weight - 1) * 262142 / 9999 / 1024;
}

std::string Hierarchy::slurm_job_number(std::string_view path) const {
  constexpr std::string_view kTitle = "slurmstepd: [";
  for (const std::string& step : children(path)) {
    const std::string pids = read_value(file(child_path(path, step), "slurm/cgroup.procs"));
    for (const std::string_view pid : split(pids, "\n")) {
      const auto process = Process::open(parse_number<pid_t>(pid).value_or(0));
      const std::string title = process && process->uid() == 0 ? read_value("cmdline", process->folder()) : "";
      if (!title.starts_with(kTitle)) continue;
      std::string number = title.substr(kTitle.size(), title.find_first_of(".]") - kTitle.size());
      if (parse_number<std::uint32_t>(number)) return number;
    }
  }
  return "";
}

std::string child_path(std::string_view parent, std::string_view name) {
  return fmt::format("{}/{}", parent == "/" ? "" : parent, name);
}

std::string_view parent_path(std::string_view path) {
  return path.substr(0, std::max<std::size_t>(path.rfind('/'), 1));
}

Count count_cpus(std::string_view list) {
  Count count = 0;
  for (const std::string_view range : split(list, ",")) {
    const auto ends = split(range, "-");
    if (!ends.empty())
      count += parse_number<Count>(ends.back()).value_or(0) - parse_number<Count>(ends.front()).value_or(0) + 1;
  }
  return count;
}

}  // namespace rdmacg::host
