// The records of one node or of many: finished and running jobs, events, and the state of each node.
#pragma once

#include <functional>
#include <limits>
#include <set>

#include "cli/commands.h"
#include "model/event.h"
#include "model/group_report.h"

namespace rdmacg::cli {

struct NodeState {
  std::string host;
  WallTime time;
  std::string meter;
  bool is_disabled = false;
  bool has_devices = false;  // they were asked for
  std::vector<model::DeviceUse> devices;
  std::string origin;  // of its new records; empty while it has no history on disk
};

// How far an export has got.
struct Cursor {
  std::int64_t finished = 0;  // the highest ids
  std::int64_t event = 0;
  WallTime repeats;  // an event that has happened again since is exported again

  [[nodiscard]] std::string text() const;
  static std::optional<Cursor> parse(std::string_view text);
};

struct Selection {
  std::optional<std::string> cgroup;  // and those below it
  std::set<std::string> jobs;         // any of them
  std::optional<pid_t> pid;
  std::optional<uid_t> uid;
  std::optional<std::string> device;
  std::optional<WallTime> since;
  std::size_t last = std::numeric_limits<std::size_t>::max();  // of each kind, from each daemon
  Cursor after;
  bool with_devices = false;
  std::optional<std::string> cluster;  // a job whose cluster is unknown may be of any

  // Also drops the devices that are not selected.
  [[nodiscard]] bool takes(model::Finished& record) const;
  [[nodiscard]] bool takes(const model::Event& event) const;
  void narrow(NodeState& node) const;
};

Selection selection_of(const Arguments& arguments);

// Only the kinds that have a function are read. Each may move from its argument.
struct Visitor {
  std::function<void(model::Finished&)> finished;
  std::function<void(model::Finished&)> running;  // as if it had ended now
  std::function<void(model::Event&)> event;
  std::function<void(NodeState&)> node;
};

// From this node's daemon: the node first, and then each kind newest first. A `host` replaces the daemon's.
Cursor read_daemon(const Selection& selection, const Visitor& visitor, const std::optional<std::string>& host = {});

}  // namespace rdmacg::cli
