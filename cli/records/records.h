// The records of one node or of many: finished and running jobs, events, and the state of each node.
#pragma once

#include <set>

#include "cli/common/queries.h"

namespace rdmacg::cli {

struct NodeState {
  std::string host;
  WallTime time;
  model::MeterTraits meter;
  bool is_disabled = false;
  bool has_devices = false;  // they were asked for
  std::vector<model::DeviceUse> devices;
  std::string origin;  // of its new records; empty while it has no history on disk
  std::string policy_fingerprint;
  Count cpus = 0;  // 0 from release 0.3.0
  Count gpus = 0;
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
  Filter filter;                   // its job may be several, with commas between them
  std::size_t last = kAllRecords;  // of each kind, from each daemon
  Cursor after;
  bool with_devices = false;
  bool is_brief = true;                // a finished job may lack the resources whose figures are blank
  std::optional<std::string> cluster;  // a job whose cluster is unknown may be of any

  [[nodiscard]] std::set<std::string> jobs() const;
  // Also drops the devices that are not selected.
  [[nodiscard]] bool takes(model::Finished& record) const;
  [[nodiscard]] bool takes(const model::Event& event) const;
  void narrow(NodeState& node) const;
};

// Only the kinds that have a function are read.
struct Visitor {
  Visit<model::Finished> finished;
  Visit<model::Finished> running;  // as if it had ended now
  Visit<model::Event> event;
  Visit<NodeState> node;
  std::function<void(Count)> lost;  // how many finished jobs are missing; only this node's daemon tells
};

}  // namespace rdmacg::cli
