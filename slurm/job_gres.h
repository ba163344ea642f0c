// The GRES that a job has on this node, where the prolog's environment has those of another.
//
// Without PrologFlags=Alloc, the job's first step on a node runs the prolog. slurmd then looks the GRES up by the
// node's place in the step, and not in the job. For a step on only some of the job's nodes, only the controller knows
// better.
#pragma once

#include <filesystem>
#include <sstream>

#include "helper.h"

extern "C" {
#include <slurm/slurm.h>
}

namespace rdmacg::slurm {

// Such as "node[1-4]".
class NodeSet {
 public:
  explicit NodeSet(const std::string& text) : list_(slurm_hostlist_create(text.c_str())) {}
  NodeSet(const NodeSet&) = delete;
  NodeSet& operator=(const NodeSet&) = delete;
  ~NodeSet() { slurm_hostlist_destroy(list_); }

  [[nodiscard]] int size() const { return slurm_hostlist_count(list_); }
  [[nodiscard]] bool has(const std::string& node) const { return slurm_hostlist_find(list_, node.c_str()) >= 0; }

 private:
  decltype(slurm_hostlist_create("")) list_;  // its type has changed between releases
};

// Each GRES list that scontrol shows for the node, with a space after it, or "?" if there is none. There can be
// several, since a job's name can imitate that line.
inline std::string ask_for_gres(const std::string& job, const std::string& node, const std::string& slurm_conf) {
  const auto scontrol = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../bin/scontrol";
  const Answer answer = run_helper({scontrol, "--details", "show", "job", job}, {"SLURM_CONF=" + slurm_conf});
  std::string lists;
  for (const std::string& line : answer.lines) {
    std::istringstream fields(line);
    std::string nodes;
    std::string cpus;
    std::string memory;
    std::string gres;
    fields >> nodes >> cpus >> memory >> gres;
    if (nodes.starts_with("Nodes=") && gres.starts_with("GRES=") && NodeSet(nodes.substr(6)).has(node))
      lists += gres.substr(5) + " ";
  }
  return lists.empty() ? "?" : lists;
}

}  // namespace rdmacg::slurm
