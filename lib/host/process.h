// What the kernel says about one process. It is all read through one /proc descriptor, so it is
// all about the same process, even if its id is reused meanwhile.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "protocol/resource.h"

namespace rdmacg::host {

struct FileIdentity {
  dev_t filesystem;
  std::uint64_t inode;
  dev_t character_device;  // zero for any other file
};

// Never waits for a network or FUSE file system. An empty path means `folder` itself.
std::optional<FileIdentity> identify(int folder, const std::string& path);

std::set<pid_t> all_processes();

// Polls as readable once the process has ended. Invalid if it is gone already.
Fd open_pidfd(pid_t pid);
// A copy of another process's descriptor. Needs Linux 5.6.
Fd copy_descriptor(pid_t pid, int fd);

// One of `ulimit`. kMaxCount stands for unlimited.
struct ProcessLimit {
  Count soft = kMaxCount;
  Count hard = kMaxCount;
  Count used = 0;
};

class Process {
 public:
  static Result<Process> open(pid_t pid);
  // Quicker, but shows no files of a process whose first thread has ended.
  static Result<Process> open_first_thread(pid_t pid);

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] int folder() const { return folder_.get(); }
  // These two keep their file open, and each call reads what holds at that moment.
  [[nodiscard]] std::string command() const;
  [[nodiscard]] std::string cgroup_lines() const;
  [[nodiscard]] uid_t uid() const;

  // Differs from pid() if that named a thread.
  [[nodiscard]] pid_t leader() const;

  // Against what RDMA has pinned. It is unlimited if a capability exempts the process.
  [[nodiscard]] ProcessLimit locked_memory() const;
  // Without the use, which can take long to count.
  [[nodiscard]] ProcessLimit descriptors() const { return limit_named("Max open files"); }

  // By their labels in the files "status" and "limits".
  [[nodiscard]] std::optional<std::uint64_t> status_number(std::string_view field, int base = 10) const;
  [[nodiscard]] ProcessLimit limit_named(std::string_view label) const;

 private:
  Process(pid_t pid, Fd folder) : pid_(pid), folder_(std::move(folder)) {}

  [[nodiscard]] std::string read_again(Fd& file, const char* name) const;

  pid_t pid_;
  Fd folder_;
  mutable Fd command_file_;
  mutable Fd cgroup_file_;
};

}  // namespace rdmacg::host
