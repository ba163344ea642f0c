#include "daemon/control/targets.h"

#include "base/text.h"
#include "policy/reader.h"

namespace rdmacg::daemon {

std::optional<std::string> cgroup_parameter(const Call& call) {
  const auto cgroup = parameter<std::string>(call, "cgroup");
  if (cgroup && parameter<std::string>(call, "job")) throw call_error("Invalid", "give a cgroup or a job, not both");
  if (!cgroup) return std::nullopt;
  // A real name may have what a pattern may not, such as ** or a space at its end.
  if (!cgroup->starts_with('/') || cgroup->starts_with("/sys/fs/cgroup"))
    return valid(policy::parse_cgroup_pattern(*cgroup));
  const auto names = split(*cgroup, "/");
  if (contains(*cgroup, std::string_view("\0", 1))) throw invalid_parameter("cgroup");
  return "/" + join({names.begin(), names.end()}, "/");
}

Viewer Targets::viewer(const Peer& peer) const {
  std::set<std::uint64_t> own_path;
  const auto process = host::Process::open(peer.pid);
  if (!peer.is_admin() && process && process->uid() == peer.uid) {
    const std::string path = hierarchy_.path_of(*process).value_or("/");
    for (const Group* group = &tree_.nearest(path); group != nullptr; group = group->parent) own_path.insert(group->id);
  }
  return {peer, std::move(own_path)};
}

CallError Targets::no_such_cgroup(const std::string& cgroup, std::string_view advice) const {
  return call_error("NotFound",
                    fmt::format("there is no cgroup {} in {}{}", cgroup, from_bytes(hierarchy_.mount()), advice));
}

std::vector<const Group*> Targets::live_groups(const Call& call) const {
  const auto cgroup = cgroup_parameter(call);
  const auto job = parameter<std::string>(call, "job");
  if (!cgroup && !job) return {};
  std::vector<const Group*> groups = job ? tree_.find_jobs(*job) : std::vector{tree_.find(*cgroup)};
  if (!job && groups.front() == nullptr) throw no_such_cgroup(*cgroup);
  if (groups.empty()) {
    throw call_error("NotFound",
                     fmt::format("{} is not running on this node; for one that has ended, see rdmactl history {} {}",
                                 model::job_title(*job), model::job_option(*job), *job));
  }
  const Viewer caller = viewer(call.peer);
  std::erase_if(groups, [&](const Group* group) { return !caller.sees(*group); });
  if (groups.empty())
    throw call_error("PermissionDenied", fmt::format("{} is not yours", job ? model::job_title(*job) : *cgroup));
  return groups;
}

}  // namespace rdmacg::daemon
