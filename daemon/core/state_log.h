// What a restarted daemon cannot find out again: `set` limits, peaks, refusal counts, and which
// cgroup opened each context. One JSON record a line, appended before the daemon answers, so that
// SIGKILL loses none. It lives in the runtime folder and means nothing after a reboot.
#pragma once

#include "daemon/core/group_tree.h"

namespace rdmacg::daemon {

struct Opener {
  std::uint64_t group;
  std::string device;
  pid_t pid;
  uid_t uid;
  std::string command;
};

class StateLog {
 public:
  StateLog(std::string path, const host::Hierarchy& hierarchy, GroupTree& tree);

  // Replays the file into the tree. Nothing is written until the first rewrite().
  void restore();

  // The accounts that the log knows to be open.
  [[nodiscard]] const std::unordered_map<std::uint64_t, Opener>& accounts() const { return accounts_; }

  // Saves its ancestors too, and skips whatever has not changed.
  void save(Group& group);
  void drop(Group& group);
  void opened(std::uint64_t account, Opener opener);
  void ended(std::uint64_t account);
  void refused(const Group& group, const std::string& device, Resource resource, bool only_observed);

  void rewrite();

  // Empty while the file can be written.
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  void append(const std::string& line);
  void replay(std::string_view line);

  std::string path_;
  std::string header_;
  GroupTree& tree_;
  std::unordered_map<std::uint64_t, Opener> accounts_;
  Fd file_;
  std::size_t bytes_left_ = 0;  // until the file is mostly superseded records
  std::string problem_;
};

}  // namespace rdmacg::daemon
