// The methods of io.rdmacg. Each answers its call, now or later, or throws a CallError.
#pragma once

#include "daemon/control/varlink_server.h"
#include "daemon/node.h"

namespace rdmacg::daemon {

void dispatch_call(Node& node, const Call& call);

void status(Node& node, const Call& call);
void list_processes(Node& node, const Call& call);
void describe(Node& node, const Call& call);
void set_limits(Node& node, const Call& call);
void unset_limits(Node& node, const Call& call);
void reload(Node& node, const Call& call);
void list_events(Node& node, const Call& call);
void audit(Node& node, const Call& call);

inline CallError invalid_parameter(std::string_view name) {
  return {"org.varlink.service.InvalidParameter", {{"parameter", name}}};
}

// Empty if it is left out or null.
template <typename T>
std::optional<T> parameter(const Call& call, const char* name) {
  try {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      const Json value = call.parameters.value(name, Json());
      if (!value.is_null() && (!value.is_number_unsigned() || !std::in_range<T>(value.get<std::uint64_t>())))
        throw invalid_parameter(name);
    }
    return optional_field<T>(call.parameters, name);
  } catch (const Json::exception&) {
    throw invalid_parameter(name);
  }
}

template <typename T>
T valid(Result<T> result) {
  if (!result) throw call_error("Invalid", result.error());
  return std::move(*result);
}

// The "cgroup" parameter in its one spelling.
std::optional<std::string> cgroup_parameter(const Call& call);

// Which groups the caller may see.
class Viewer {
 public:
  Viewer(Node& node, const Peer& peer);

  [[nodiscard]] bool sees(const Group& group) const {
    return peer_.is_admin() || group.users.contains(peer_.uid) || own_path_.contains(&group);
  }
  [[nodiscard]] bool owns(const Group& group) const { return peer_.is_admin() || group.owner() == peer_.uid; }

 private:
  Peer peer_;
  std::set<const Group*> own_path_;
};

// The live group that "cgroup" or "job" names, or null if neither is given.
Group* target_group(Node& node, const Call& call);

}  // namespace rdmacg::daemon
