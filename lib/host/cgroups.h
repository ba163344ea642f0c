// One cgroup hierarchy. Paths are text (see from_bytes) and start with / at the hierarchy's root.
#pragma once

#include "host/process.h"

namespace rdmacg::host {

struct CgroupInfo {
  std::uint64_t id;  // not reused when a cgroup is made again under the same name
  bool root_only;    // only root can make cgroups in it
};

class Hierarchy {
 public:
  // "unified" is cgroup v2, and a controller's name is that v1 hierarchy. "auto" is v2 if that is mounted and else the
  // freezer, except on a PBS node whose jobs are not there: then it is a v1 hierarchy that has them.
  static Result<Hierarchy> find(std::string_view name);
  static Result<Hierarchy> find(std::string_view name, std::string_view mountinfo);

  [[nodiscard]] bool is_unified() const { return controller_.empty(); }
  [[nodiscard]] std::string name() const { return is_unified() ? "unified" : controller_; }
  [[nodiscard]] const std::string& mount() const { return mount_; }
  // As in /proc/PID/cgroup. That of cgroup v2 is 0.
  [[nodiscard]] std::uint32_t number() const;

  // The cgroup's folder, or a file in it.
  [[nodiscard]] std::string file(std::string_view path, std::string_view name = "") const;

  [[nodiscard]] Result<std::string> path_of(const Process& process) const;
  [[nodiscard]] std::optional<CgroupInfo> info(std::string_view path) const;
  [[nodiscard]] std::vector<std::string> children(std::string_view path) const;

  // The size of its effective cpuset.
  [[nodiscard]] Count cpus(std::string_view path) const;

  // The size of its own cpuset.cpus. Empty if nobody has written that.
  [[nodiscard]] std::optional<Count> own_cpus(std::string_view path) const;
  // What a pod has requested, to within 26 thousandths. The kubelet makes its cpu.weight of that.
  [[nodiscard]] double requested_cpus(std::string_view path) const;

  // The number of a Slurm job whose cgroup is named by its SLUID; empty if unknown. It is read from the process title
  // of the job's slurmstepd, which only root can write.
  [[nodiscard]] std::string slurm_job_number(std::string_view path) const;

 private:
  std::string mount_;
  std::string root_;  // of the mount, where it shows only a part of the hierarchy
  std::string controller_;
  std::string cpuset_mount_;
};

std::string child_path(std::string_view parent, std::string_view name);
std::string_view parent_path(std::string_view path);

// "0-3,8" is 5.
Count count_cpus(std::string_view list);

}  // namespace rdmacg::host
