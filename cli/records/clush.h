// Runs a command on many nodes, through ClusterShell. Failures throw.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace rdmacg::cli {

// "n[1-2]" is n1 and n2.
std::vector<std::string> expand_nodes(const std::string& node_set);
std::string fold_nodes(const std::vector<std::string>& nodes);

struct NodeErrors {
  std::set<std::string> late;
  std::map<std::string, std::string> last_lines;  // on its stderr, or else what clush said of it

  // Why its answer is not whole, if clush knows. `has_begun` says that a part of it came.
  [[nodiscard]] std::optional<std::string> problem_of(const std::string& node, unsigned timeout_seconds,
                                                      bool has_begun = false) const;
};

// On the nodes of the set, but for `unwanted`.
NodeErrors run_on_nodes(const std::string& node_set, unsigned timeout_seconds, const std::set<std::string>& unwanted,
                        const std::string& command,
                        const std::function<void(std::string_view node, std::string_view line)>& on_line);

}  // namespace rdmacg::cli
