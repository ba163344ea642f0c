#include "daemon/groups/cgroupfs.h"

#include <dirent.h>
#include <sys/inotify.h>

#include <memory>

#include "base/text.h"
#include "daemon/io/log.h"
#include "host/node_size.h"
#include "host/pods.h"
#include "model/job_name.h"

namespace rdmacg::daemon {

Cgroupfs::Cgroupfs(const host::Hierarchy& hierarchy, std::string pod_logs)
    : hierarchy_(hierarchy),
      pod_logs_(std::move(pod_logs)),
      node_size_(host::online_cpus(), host::count_gpus()),
      inotify_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {
  if (!inotify_) throw std::system_error(errno, std::generic_category(), "cannot watch cgroups");
}

// On cgroup v1 every container has a cpuset, with all the CPUs unless it was given fewer.
std::optional<double> Cgroupfs::given_cpus(const std::string& path, const model::JobName& job) const {
  if (job.is_pod()) return hierarchy_.requested_cpus(path);
  const std::optional<Count> cpus = hierarchy_.own_cpus(path);
  if (!cpus || (job.empty() && !hierarchy_.is_unified() && *cpus >= node_size_.cpus())) return std::nullopt;
  return static_cast<double>(*cpus);
}

std::string Cgroupfs::job_id(const std::string& path, const std::string& sluid) const {
  return model::is_pod_name(sluid) ? host::pod_name(pod_logs_, sluid) : hierarchy_.slurm_job_number(path);
}

CgroupSource::Listing Cgroupfs::list_children(const std::string& path) const {
  const std::shared_ptr<DIR> folder(opendir(hierarchy_.file(path).c_str()), [](DIR* each) {
    if (each != nullptr) closedir(each);
  });
  return [folder]() -> std::optional<std::string> {
    while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
      const std::string_view name = entry->d_name;
      if (entry->d_type == DT_DIR && name != "." && name != "..") return from_bytes(name);
    }
    return std::nullopt;
  };
}

void Cgroupfs::watch(std::uint64_t id, const std::string& path, bool cpuset) {
  const std::uint32_t mask = IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_ONLYDIR | (cpuset ? IN_MODIFY : 0);
  const int watch = inotify_add_watch(inotify_.get(), hierarchy_.file(path).c_str(), mask);
  if (watch >= 0) {
    cgroup_of_watch_[watch] = id;
    watch_of_cgroup_[id] = watch;
  } else if (errno == ENOSPC && !std::exchange(told_of_shortage_, true)) {
    log(LOG_WARNING, "out of inotify watches, so limits and history may be late; raise fs.inotify.max_user_watches");
  }
}

// The kernel does not end the watch of a removed cgroup.
void Cgroupfs::unwatch(std::uint64_t id) {
  const auto watch = watch_of_cgroup_.extract(id);
  if (!watch) return;
  // If the cgroup was made again before we watched it, the watch is now its successor's.
  const auto owner = cgroup_of_watch_.find(watch.mapped());
  if (owner == cgroup_of_watch_.end() || owner->second != id) return;
  inotify_rm_watch(inotify_.get(), owner->first);
  cgroup_of_watch_.erase(owner);
}

void Cgroupfs::read_changes() {
  using enum CgroupChange::Kind;
  alignas(inotify_event) std::array<char, 8192> buffer;
  const ssize_t size = read(inotify_.get(), buffer.data(), buffer.size());
  for (ssize_t at = 0; at < size;) {
    const auto* event = reinterpret_cast<const inotify_event*>(&buffer.at(at));
    at += static_cast<ssize_t>(sizeof *event + event->len);
    if ((event->mask & IN_Q_OVERFLOW) != 0) changes_.push_back({lost, 0, ""});
    const auto watch = cgroup_of_watch_.find(event->wd);
    // A change that means nothing to us is passed on without a name, so that the reader knows to ask again.
    CgroupChange change{child, watch == cgroup_of_watch_.end() ? 0 : watch->second, ""};
    const std::string_view name = watch == cgroup_of_watch_.end() || event->len == 0 ? "" : event->name;
    if ((event->mask & IN_ISDIR) != 0) {
      change.name = from_bytes(name);
    } else if ((event->mask & IN_MODIFY) != 0 &&
               (name == "cpuset.cpus" || name == "cpu.weight" || name == "cgroup.subtree_control")) {
      change.kind = cpuset;
    }
    changes_.push_back(std::move(change));
  }
}

std::optional<CgroupChange> Cgroupfs::next_change() {
  if (changes_.empty()) read_changes();
  if (changes_.empty()) return std::nullopt;
  CgroupChange change = std::move(changes_.front());
  changes_.pop_front();
  return change;
}

}  // namespace rdmacg::daemon
