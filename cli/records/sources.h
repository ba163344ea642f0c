// Reads records from wherever the options say: other nodes, their exports, or this node's daemon.
#pragma once

#include "cli/records/records.h"

namespace rdmacg::cli {

struct Sources {
  std::optional<std::string> nodes;  // a node set
  unsigned timeout_seconds = 20;     // for each node
  std::vector<std::string> files;    // exports, or folders of them
  std::optional<std::string> cluster;
  bool is_for_json = false;  // which can answer even if none of them does

  [[nodiscard]] bool is_fleet() const { return nodes || !files.empty(); }
};

// -w and --timeout.
void add_nodes(CommandLine& line, Sources& sources);
// Those, --from and --cluster.
void add_sources(CommandLine& line, Sources& sources);

// What an answer rests on, and what it lacks.
struct Coverage {
  struct Gap {
    std::string source;  // a node or a file
    std::string problem;
  };

  std::multiset<std::string> hosts;  // two nodes may share a name
  std::vector<Gap> gaps;
  bool names_cluster = false;  // a record that was selected does

  // With "nodes" and "missing".
  [[nodiscard]] Json added_to(Json report) const;
  // Names the gaps on stderr, and returns the exit status.
  [[nodiscard]] int report_gaps() const;
};

// From many nodes, a finished job or an event that is read twice is visited once, and of each node the latest state.
// The nodes come last.
Coverage read_records(const Sources& sources, Selection selection, const Visitor& visitor);

// "n1, n2, n3 and 20 more"
std::string node_list(const std::vector<std::string>& names);

}  // namespace rdmacg::cli
