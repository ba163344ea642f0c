// What the group tree needs of the kernel's cgroups. Tests hand in a tree of their own.
#pragma once

#include <functional>

#include "host/cgroups.h"
#include "policy/guarantee.h"

namespace rdmacg::daemon {

struct CgroupChange {
  enum class Kind {
    child,   // `name` was made, removed, renamed or given to another owner
    cpuset,  // here or below, a cpuset or the enabled controllers may have changed
    lost,    // changes were lost, so anything may have changed
  };

  Kind kind;
  std::uint64_t cgroup;
  std::string name;
};

class CgroupSource {
 public:
  // Returns the name of the next child, until there is none.
  using Listing = std::function<std::optional<std::string>()>;

  CgroupSource() = default;
  CgroupSource(const CgroupSource&) = delete;
  CgroupSource& operator=(const CgroupSource&) = delete;
  virtual ~CgroupSource() = default;

  [[nodiscard]] virtual std::optional<host::CgroupInfo> info(const std::string& path) const = 0;
  [[nodiscard]] virtual Listing list_children(const std::string& path) const = 0;
  [[nodiscard]] virtual Count cpus(const std::string& path) const = 0;
  // What its scheduler or engine has given a workload, as far as its cgroup shows that.
  [[nodiscard]] virtual std::optional<double> given_cpus(const std::string& path, const model::JobName& job) const = 0;
  [[nodiscard]] virtual policy::NodeSize node_size() const = 0;
  // The id of a job whose cgroup goes by a SLUID or a pod's UID. Empty while that is unknown.
  [[nodiscard]] virtual std::string job_id(const std::string& path, const std::string& sluid) const = 0;

  // Changes of its children, and with `cpuset` of its cpuset too, will be reported under `id`.
  virtual void watch(std::uint64_t id, const std::string& path, bool cpuset) = 0;
  virtual void unwatch(std::uint64_t id) = 0;
  virtual std::optional<CgroupChange> next_change() = 0;
};

}  // namespace rdmacg::daemon
