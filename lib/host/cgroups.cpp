#include "host/cgroups.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/files.h"
#include "base/text.h"

namespace rdmacg::host {
namespace {

struct Mount {
  std::string point;
  std::string root;
};

// mountinfo writes a space as \040.
std::string unescape(std::string_view field) {
  std::string text;
  while (!field.empty()) {
    const auto code = field.starts_with('\\') ? parse_number<unsigned char>(field.substr(1, 3), 8) : std::nullopt;
    text += code ? static_cast<char>(*code) : field.front();
    field.remove_prefix(std::min<std::size_t>(code ? 4 : 1, field.size()));
  }
  return text;
}

bool lists(std::string_view list, const std::string& controller) {
  return std::ranges::any_of(split(list, ","),
                             [&](std::string_view item) { return item == controller || item == "name=" + controller; });
}

// "36 35 0:30 ROOT POINT rw shared:9 - TYPE SOURCE OPTIONS". The mount that shows most wins.
std::optional<Mount> find_mount(std::string_view mountinfo, const std::string& controller) {
  std::optional<Mount> best;
  for (const std::string_view line : split(mountinfo, "\n")) {
    const auto words = split(line, " ");
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 5 || words.end() - dash < 3) continue;
    if (controller.empty() ? dash[1] != "cgroup2" : dash[1] != "cgroup" || !lists(words.back(), controller)) continue;
    if (!best || words[3].size() < best->root.size()) best = {unescape(words[4]), unescape(words[3])};
  }
  return best;
}

}  // namespace

Result<Hierarchy> Hierarchy::find(std::string_view name) { return find(name, read_value("/proc/self/mountinfo")); }

Result<Hierarchy> Hierarchy::find(std::string_view name, std::string_view mountinfo) {
  if (name == "auto") name = find_mount(mountinfo, "") || !find_mount(mountinfo, "freezer") ? "unified" : "freezer";
  Hierarchy hierarchy;
  hierarchy.controller_ = name == "unified" ? "" : name;
  const auto mount = find_mount(mountinfo, hierarchy.controller_);
  if (!mount) return failure("the {} cgroup hierarchy is not mounted", name);
  hierarchy.mount_ = mount->point;
  hierarchy.root_ = mount->root == "/" ? "" : mount->root;
  hierarchy.cpuset_mount_ =
      hierarchy.is_unified() ? mount->point : find_mount(mountinfo, "cpuset").value_or(*mount).point;
  return hierarchy;
}

std::string Hierarchy::file(std::string_view path, std::string_view name) const {
  return mount_ + to_bytes(name.empty() ? std::string(path) : child_path(path, name));
}

// "ID:CONTROLLERS:PATH", as seen from our own cgroup namespace whichever the process is in.
Result<std::string> Hierarchy::path_of(const Process& process) const {
  const std::string lines = read_value("cgroup", process.folder());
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
