#include "daemon/control/methods.h"

#include "base/text.h"
#include "base/version.h"
#include "daemon/control/history_methods.h"
#include "daemon/control/interface_text.h"

namespace rdmacg::daemon {
namespace {

constexpr std::string_view kServiceInterface = R"(interface org.varlink.service

method GetInfo() -> (vendor: string, product: string, version: string, url: string, interfaces: []string)
method GetInterfaceDescription(interface: string) -> (description: string)

error InterfaceNotFound (interface: string)
error MethodNotFound (method: string)
error MethodNotImplemented (method: string)
error InvalidParameter (parameter: string)
)";

void get_info(Node& /*node*/, const Call& call) {
  call.reply({{"vendor", "rdmacg"},
              {"product", "rdmacgd"},
              {"version", kVersion},
              {"url", ""},
              {"interfaces", Json::array({"org.varlink.service", "io.rdmacg"})}});
}

void get_description(Node& /*node*/, const Call& call) {
  const std::string name = parameter<std::string>(call, "interface").value_or("");
  if (name != "io.rdmacg" && name != "org.varlink.service")
    throw CallError{"org.varlink.service.InterfaceNotFound", {{"interface", name}}};
  call.reply({{"description", name == "io.rdmacg" ? kInterfaceText : kServiceInterface}});
}

template <void (*Serve)(store::History&, const Call&)>
void on_history(Node& node, const Call& call) {
  Serve(node.history, call);
}

enum class Access { anyone, root };

struct Method {
  std::string_view name;
  void (*serve)(Node&, const Call&);
  Access access;
  std::string_view parameters;
};

constexpr std::array kMethods{
    Method{"io.rdmacg.Status", status, Access::anyone, "cgroup job run"},
    Method{"io.rdmacg.Set", set_limits, Access::root, "cgroup job device limits save"},
    Method{"io.rdmacg.Unset", unset_limits, Access::root, "cgroup job device keys"},
    Method{"io.rdmacg.Reload", reload, Access::root, ""},
    Method{"io.rdmacg.ListProcesses", list_processes, Access::anyone, "cgroup job"},
    Method{"io.rdmacg.ListEvents", list_events, Access::anyone, "cgroup job pid before limit"},
    Method{"io.rdmacg.ListHistory", on_history<list_history>, Access::anyone, "cgroup job before limit"},
    Method{"io.rdmacg.ListPeaks", on_history<list_peaks>, Access::anyone, "cgroup job days by_cgroup"},
    Method{"io.rdmacg.Audit", audit, Access::root, "quick"},
    Method{"io.rdmacg.Describe", describe, Access::anyone, ""},
    Method{"org.varlink.service.GetInfo", get_info, Access::anyone, ""},
    Method{"org.varlink.service.GetInterfaceDescription", get_description, Access::anyone, "interface"},
};

}  // namespace

void dispatch_call(Node& node, const Call& call) {
  const auto* method = std::ranges::find(kMethods, call.method, &Method::name);
  if (method == kMethods.end()) throw CallError{"org.varlink.service.MethodNotFound", {{"method", call.method}}};
  if (method->access == Access::root && !call.peer.is_admin()) {
    throw call_error("PermissionDenied",
                     method->serve == audit
                         ? "only root can audit the node"
                         : "only root can change limits; to tighten your own, use rdmactl run --limit");
  }
  for (const auto& [name, value] : call.parameters.items()) {
    if (std::ranges::count(split(method->parameters, " "), name) == 0) throw invalid_parameter(name);
  }
  // An answer should include the jobs that a survey is about to find.
  node.settle();
  node.recovery.when_settled([&node, call, method] {
    call.guard([&] {
      node.settle_all();
      method->serve(node, call);
    });
  });
}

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

Viewer::Viewer(Node& node, const Peer& peer) : peer_(peer) {
  if (peer.is_admin()) return;
  const auto process = host::Process::open(peer.pid);
  if (!process || process->uid() != peer.uid) return;
  const std::string path = node.hierarchy.path_of(*process).value_or("/");
  for (const Group* group = &node.tree.nearest(path); group != nullptr; group = group->parent) own_path_.insert(group);
}

Group* target_group(Node& node, const Call& call) {
  const auto cgroup = cgroup_parameter(call);
  const auto job = parameter<std::string>(call, "job");
  if (!cgroup && !job) return nullptr;
  Group* group = job ? node.tree.find_job(*job) : node.tree.find(*cgroup);
  if (group == nullptr) {
    throw call_error(
        "NotFound",
        job ? fmt::format("job {} is not running on this node; for one that has ended, see rdmactl history --job {}",
                          *job, *job)
            : fmt::format("there is no cgroup {} in {}", *cgroup, from_bytes(node.hierarchy.mount())));
  }
  if (!Viewer(node, call.peer).sees(*group)) {
    throw call_error("PermissionDenied", fmt::format("{} is not yours", job ? "job " + *job : *cgroup));
  }
  return group;
}

}  // namespace rdmacg::daemon
