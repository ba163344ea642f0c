// The real cgroups, watched with inotify.
#pragma once

#include <deque>
#include <unordered_map>

#include "daemon/groups/cgroup_source.h"

namespace rdmacg::daemon {

class Cgroupfs final : public CgroupSource {
 public:
  Cgroupfs(const host::Hierarchy& hierarchy, std::string pod_logs);

  // Readable when next_change() may have something.
  [[nodiscard]] int fd() const { return inotify_.get(); }

  [[nodiscard]] std::optional<host::CgroupInfo> info(const std::string& path) const override {
    return hierarchy_.info(path);
  }
  [[nodiscard]] Listing list_children(const std::string& path) const override;
  [[nodiscard]] Count cpus(const std::string& path) const override { return hierarchy_.cpus(path); }
  [[nodiscard]] std::optional<double> given_cpus(const std::string& path, const model::JobName& job) const override;
  [[nodiscard]] policy::NodeSize node_size() const override { return node_size_; }
  [[nodiscard]] std::string job_id(const std::string& path, const std::string& sluid) const override;

  void watch(std::uint64_t id, const std::string& path, bool cpuset) override;
  void unwatch(std::uint64_t id) override;
  std::optional<CgroupChange> next_change() override;

 private:
  void read_changes();

  const host::Hierarchy& hierarchy_;
  std::string pod_logs_;
  policy::NodeSize node_size_;
  Fd inotify_;
  std::unordered_map<int, std::uint64_t> cgroup_of_watch_;
  std::unordered_map<std::uint64_t, int> watch_of_cgroup_;
  std::deque<CgroupChange> changes_;
  bool told_of_shortage_ = false;
};

}  // namespace rdmacg::daemon
