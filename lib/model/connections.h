// What is kept of a job's connections, to explain later why one failed. Each list is bounded, and has the latest.
#pragma once

#include <sys/types.h>

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "protocol/resource.h"

namespace rdmacg::model {

struct Peer {
  std::string address;  // an IP address, a GID, or such as "LID 7"
  WallTime time;        // of the last connection to it

  bool operator==(const Peer&) const = default;
};

// The end of a context that has had QPs.
struct Exit {
  WallTime time;
  pid_t pid = 0;
  std::string command;
  std::optional<int> status;  // empty if a signal ended the process, or it closed the device and went on
  std::optional<int> signal;

  [[nodiscard]] bool is_clean() const { return !signal && status.value_or(0) == 0; }
  bool operator==(const Exit&) const = default;
};

// "was ended by signal 9 (Killed)"
std::string exit_text(const Exit& exit);

struct PortChange {
  enum class Kind { state, lid, gid };

  WallTime time;
  std::string port;  // such as "mlx5_0/1"
  std::string what;  // such as "went from ACTIVE to DOWN"
  Kind kind = Kind::state;

  bool operator==(const PortChange&) const = default;
};

struct Connections {
  std::vector<std::string> addresses;  // its own
  std::vector<Peer> peers;
  bool has_more_peers = false;
  std::vector<Exit> exits;  // of processes that end together, the first, and the first that fails
  std::vector<PortChange> port_changes;
  // By port and counter, the rise while it had QPs there. Others' connections count too.
  std::map<std::string, std::map<std::string, Count>> port_errors;

  [[nodiscard]] bool empty() const { return *this == Connections(); }
  bool operator==(const Connections&) const = default;
};

void to_json(nlohmann::json& json, const PortChange& change);
void from_json(const nlohmann::json& json, PortChange& change);
void to_json(nlohmann::json& json, const Connections& connections);
void from_json(const nlohmann::json& json, Connections& connections);

}  // namespace rdmacg::model
