// Runs a command on many nodes, through ClusterShell. Failures throw.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "cli/commands.h"

namespace rdmacg::cli {

// "n[1-2]" is n1 and n2.
std::vector<std::string> expand_nodes(const std::string& node_set);

struct NodeVerdicts {
  std::set<std::string> late;
  std::map<std::string, std::string> last_words;  // on its stderr, or else what clush said of it
};

// On the arguments' nodes, but for `unwanted`.
NodeVerdicts run_on_nodes(const Arguments& arguments, const std::set<std::string>& unwanted, const std::string& command,
                          const std::function<void(std::string_view node, std::string_view line)>& on_line);

}  // namespace rdmacg::cli
