// Reads records from wherever the arguments say: other nodes, their exports, or this node's daemon.
#pragma once

#include "base/json.h"
#include "cli/records/records.h"

namespace rdmacg::cli {

// What an answer rests on, and what it lacks.
struct Coverage {
  struct Gap {
    std::string source;  // a node or a file
    std::string problem;
  };

  std::multiset<std::string> hosts;  // two nodes may share a name
  std::vector<Gap> gaps;

  // With "nodes" and "missing".
  [[nodiscard]] Json added_to(Json report) const;
  // Names the gaps on stderr, and returns the exit status.
  [[nodiscard]] int complain() const;
};

// From many nodes, a finished job or an event that is read twice is visited once. Their events and their states come at
// the end: the events oldest first, and of each node the latest state.
Coverage read_records(const Arguments& arguments, Selection selection, const Visitor& visitor);

// "n1, n2, n3 and 20 more"
std::string node_list(const std::vector<std::string>& names);

}  // namespace rdmacg::cli
