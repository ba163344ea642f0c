// Who holds a resource, largest first: a job, or else a cgroup, with its largest process.
#pragma once

#include "daemon/node.h"

namespace rdmacg::daemon {

class Holders {
 public:
  // Of the metered contexts in `below` and under it.
  Holders(Node& node, const Group& below, const std::string& device, Resource resource);

  // Adds the processes that the kernel lists and that have no account.
  void add_unmetered(const host::Hierarchy& hierarchy, const std::map<pid_t, Count>& by_process);

  [[nodiscard]] Count total() const { return total_; }
  [[nodiscard]] Json largest() const;

 private:
  struct Holder {
    Count count = 0;
    Count largest = 0;
    std::string job;
    pid_t pid = 0;
    std::string command;
    bool metered = true;
  };

  std::map<std::pair<std::string, uid_t>, Holder> holders_;
  std::set<pid_t> metered_;
  Count total_ = 0;
};

}  // namespace rdmacg::daemon
