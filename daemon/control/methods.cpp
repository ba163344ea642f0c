#include "daemon/control/methods.h"

#include "base/files.h"
#include "base/text.h"
#include "base/version.h"
#include "daemon/control/audit.h"
#include "daemon/control/changes.h"
#include "daemon/control/describe.h"
#include "daemon/control/devices.h"
#include "daemon/control/events.h"
#include "daemon/control/explain.h"
#include "daemon/control/history_methods.h"
#include "daemon/control/interface_text.h"
#include "daemon/control/labels.h"
#include "daemon/control/own_ports.h"
#include "daemon/control/reload.h"
#include "daemon/control/status.h"
#include "daemon/control/varlink_server.h"

namespace rdmacg::daemon {
namespace {

constexpr std::string_view kServiceText = R"(interface org.varlink.service

method GetInfo() -> (vendor: string, product: string, version: string, url: string, interfaces: []string)
method GetInterfaceDescription(interface: string) -> (description: string)

error InterfaceNotFound (interface: string)
error MethodNotFound (method: string)
error MethodNotImplemented (method: string)
error InvalidParameter (parameter: string)
)";

// Throws if we have no such interface.
std::string_view text_of_interface(const std::string& name) {
  if (name == "io.rdmacg") return kInterfaceText;
  if (name == "org.varlink.service") return kServiceText;
  throw CallError{"org.varlink.service.InterfaceNotFound", {{"interface", name}}};
}

void get_info(const Call& call) {
  call.reply({{"vendor", "rdmacg"},
              {"product", "rdmacgd"},
              {"version", kVersion},
              {"url", ""},
              {"interfaces", Json::array({"org.varlink.service", "io.rdmacg"})}});
}

void get_description(const Call& call) {
  call.reply({{"description", text_of_interface(parameter<std::string>(call, "interface").value_or(""))}});
}

model::Description describe_parts(const ControlParts& parts) {
  model::Description description{.version = kVersion,
                                 .pid = getpid(),
                                 .policy = from_bytes(parts.policy.place().path),
                                 .hierarchy = parts.hierarchy.name(),
                                 .host = host_name()};
  parts.meter.describe(description);
  for (const auto& troubles : {parts.history.troubles(), parts.state.troubles(), parts.devices.troubles(),
                               parts.policy.troubles(), parts.off_switch.troubles()}) {
    description.troubles.insert(description.troubles.end(), troubles.begin(), troubles.end());
  }
  return description;
}

void set_disabled(const ControlParts& parts, bool is_disabled, const Call& call) {
  const bool changed = parts.tree.is_disabled() != is_disabled;
  if (changed) log_change(call, is_disabled ? "disabled the limits" : "enabled the limits");
  parts.off_switch.set(is_disabled, [call, changed, is_disabled](const Result<>& stored) {
    call.reply({{"disabled", is_disabled},
                {"changed", changed},
                {"problem", stored ? Json() : Json(from_bytes(stored.error()))}});
  });
}

constexpr const char* kAnyone = nullptr;
constexpr const char* kRootChanges = "only root can change limits; to tighten your own, use rdmactl run --limit";
constexpr const char* kRootLabels = "only root can set labels";
constexpr const char* kRootSwitches = "only root can disable or enable limits";

}  // namespace

class Control::Methods {
 public:
  explicit Methods(const ControlParts& parts)
      : parts_(parts),
        targets_(parts.hierarchy, parts.tree),
        changes_(targets_, parts.tree, parts.devices, parts.meter, parts.upkeep, parts.policy),
        server([this](const Call& call) { dispatch(call); }) {}

 private:
  struct Method {
    std::string_view name;
    const char* denial;  // what a user other than root is told
    std::string_view parameters;
    std::function<void(const Call&)> serve;
  };

  void dispatch(const Call& call) const {
    const auto method = std::ranges::find(table_, call.method, &Method::name);
    if (method == table_.end()) {
      text_of_interface(call.method.substr(0, call.method.rfind('.')));
      throw CallError{"org.varlink.service.MethodNotFound", {{"method", call.method}}};
    }
    if (method->denial != kAnyone && !call.peer.is_admin()) throw call_error("PermissionDenied", method->denial);
    for (const auto& [name, value] : call.parameters.items()) {
      if (std::ranges::count(split(method->parameters, " "), name) == 0) throw invalid_parameter(name);
    }
    // The off switch waits for nothing, and nor does a probe.
    if (method->denial == kRootSwitches || method->name == "org.varlink.service.GetInfo") return method->serve(call);
    parts_.upkeep.catch_up([call, method] {
      // A change is made even if its caller has hung up. A question waits for the caller's turn, and uses their share.
      if (method->denial == kRootChanges || method->denial == kRootLabels)
        return call.guard([&] { method->serve(call); });
      call.in_steps([call, method] {
        method->serve(call);
        return false;
      });
    });
  }

  const ControlParts parts_;
  const Targets targets_;
  const Changes changes_;
  const std::vector<Method> table_{
      {"io.rdmacg.Status", kAnyone, "cgroup job run brief timeline",
       [this](const Call& call) {
         status(targets_, parts_.tree, parts_.devices, parts_.meter, parts_.controller, parts_.timelines, call);
       }},
      {"io.rdmacg.ListDevices", kAnyone, "",
       [this](const Call& call) { list_devices(parts_.tree, parts_.devices, parts_.meter, parts_.tables, call); }},
      {"io.rdmacg.ListOwnPorts", "only root can read the ports of pods", "",
       [this](const Call& call) {
         list_own_ports(parts_.hierarchy, parts_.tree, parts_.devices, parts_.worker, call);
       }},
      {"io.rdmacg.SetMeasured", kRootChanges, "device table size",
       [this](const Call& call) { set_measured(parts_.devices, parts_.upkeep, call); }},
      {"io.rdmacg.ListProcesses", kAnyone, "cgroup job",
       [this](const Call& call) { list_processes(targets_, parts_.tree, parts_.meter, call); }},
      {"io.rdmacg.Set", kRootChanges, "cgroup job device limits save reserve by",
       [this](const Call& call) { changes_.set(call); }},
      {"io.rdmacg.Unset", kRootChanges, "cgroup job device keys by",
       [this](const Call& call) { changes_.unset(call); }},
      {"io.rdmacg.Reload", kRootChanges, "by",
       [this](const Call& call) { reload(parts_.policy, parts_.tree, parts_.reserves, call); }},
      {"io.rdmacg.PreviewReload", "only root can try a policy", "name text",
       [this](const Call& call) { preview_reload(parts_.policy, parts_.tree, parts_.devices, parts_.meter, call); }},
      {"io.rdmacg.Label", kRootLabels, "cgroup job sluid labels defaults request raise replace ended",
       [this](const Call& call) {
         label(targets_, parts_.tree, parts_.devices, parts_.upkeep, parts_.runtime_dir, call);
       }},
      {"io.rdmacg.Disable", kRootSwitches, "by", [this](const Call& call) { set_disabled(parts_, true, call); }},
      {"io.rdmacg.Enable", kRootSwitches, "by", [this](const Call& call) { set_disabled(parts_, false, call); }},
      {"io.rdmacg.Explain", kAnyone, "cgroup job",
       [this](const Call& call) {
         explain(targets_, parts_.tree, parts_.devices, parts_.meter, parts_.controller, call);
       }},
      {"io.rdmacg.ListEvents", kAnyone, "cgroup job pid uid device since before after repeated_after limit",
       [this](const Call& call) { list_events(parts_.recorder, parts_.history, call); }},
      {"io.rdmacg.ListHistory", kAnyone, "cgroup job uid device since before after limit timeline brief",
       [this](const Call& call) { list_history(parts_.history, describe_parts(parts_).lost_records, call); }},
      {"io.rdmacg.Audit", "only root can audit the node", "quick",
       [this](const Call& call) {
         audit(parts_.hierarchy, parts_.tree, parts_.devices, parts_.meter, parts_.controller, parts_.worker, call);
       }},
      {"io.rdmacg.Describe", kAnyone, "",
       [this](const Call& call) { describe(describe_parts(parts_), parts_.tree, parts_.devices, call); }},
      {"org.varlink.service.GetInfo", kAnyone, "", get_info},
      {"org.varlink.service.GetInterfaceDescription", kAnyone, "interface", get_description},
  };

 public:
  VarlinkServer server;
};

Control::Control(const ControlParts& parts) : methods_(std::make_unique<Methods>(parts)) {}

Control::~Control() = default;

void Control::listen(Fd socket) { methods_->server.listen(std::move(socket)); }

}  // namespace rdmacg::daemon
