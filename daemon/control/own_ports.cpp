#include "daemon/control/own_ports.h"

#include "base/files.h"
#include "daemon/groups/tree_walk.h"
#include "host/own_devices.h"
#include "model/json_fields.h"

namespace rdmacg::daemon {
namespace {

// A pod's containers share its network, so the first that shows a port will do.
std::vector<host::PortCounters> ports_of(const host::Hierarchy& hierarchy, const std::string& path,
                                         const std::vector<std::string>& devices) {
  std::vector<std::string> cgroups{path};
  for (const std::string& name : hierarchy.children(path)) cgroups.push_back(host::child_path(path, name));
  for (const std::string& cgroup : cgroups) {
    const std::string pids = read_file(hierarchy.file(cgroup, "cgroup.procs"), AT_FDCWD, 32).value_or("");
    const std::optional<pid_t> pid = parse_number<pid_t>(pids.substr(0, pids.find('\n')));
    if (auto ports = pid ? host::read_own_ports(*pid, devices) : std::vector<host::PortCounters>(); !ports.empty())
      return ports;
  }
  return {};
}

}  // namespace

void list_own_ports(const host::Hierarchy& hierarchy, const GroupTree& tree, const DeviceList& devices, Worker& worker,
                    const Call& call) {
  std::vector<std::string> elsewhere;
  for (const Device* device : devices.listed()) {
    if (device->is_elsewhere) elsewhere.push_back(device->name);
  }
  std::map<std::string, model::JobName> workloads;
  for (TreeWalk walk(tree, tree.root()); const Group* group = elsewhere.empty() ? nullptr : walk.next();) {
    if (group->preset.empty()) continue;
    if (!group->gone && group->preset != "@user") workloads[group->path] = group->job;
    walk.skip_children();
  }
  const auto read = [&hierarchy, elsewhere, workloads] {
    Json ports = Json::array();
    for (const auto& [path, job] : workloads) {
      for (const host::PortCounters& port : ports_of(hierarchy, path, elsewhere)) {
        model::put_job(
            ports.emplace_back(
                Json{{"cgroup", path}, {"device", port.device}, {"port", port.port}, {"counters", port.counters}}),
            job);
      }
    }
    return to_text({{"ports", ports}});
  };
  if (workloads.empty()) return call.reply({{"ports", Json::array()}});
  worker.post(read, [call](const std::string& text) {
    call.write_result(text);
    call.end_reply();
  });
}

}  // namespace rdmacg::daemon
