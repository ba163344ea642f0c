// Looks through every process for device contexts and account pages.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "host/process.h"

namespace rdmacg::daemon {

struct OpenContext {
  int fd;
  dev_t device;
  std::vector<std::uint64_t> tags;  // the accounts that it says it belongs to
};

struct ScannedProcess {
  pid_t pid;
  uid_t uid;
  std::vector<OpenContext> contexts;
  std::map<std::uint64_t, std::string> pages;  // where below /proc/PID each account is
};

struct ProcessScan {
  std::vector<ScannedProcess> processes;
  // Of the pages found and the accounts asked about, those whose context lives, even if only a mapping or a
  // message in flight keeps it.
  std::set<std::uint64_t> alive;
};

// Neighbouring tags of one context merge into one lock. A context gets a further tag each time it is imported.
struct TagRange {
  std::uint64_t first;
  std::uint64_t last;
};

// From a line of /proc/locks: "1: OFDLCK ADVISORY  READ -1 00:05:123 4711 4711". Empty if the lock cannot be tags.
std::optional<TagRange> parse_tags(std::string_view line);
// The bytes that descriptor `fd` has open-file locks on.
std::vector<std::uint64_t> read_tags(const host::Process& process, int fd);

// Its time grows with the node's open files. It calls `on_progress` for each process.
// `asked` are accounts whose fate the caller must know even if no process shows them.
ProcessScan scan_processes(const std::set<dev_t>& devices, const std::set<std::uint64_t>& asked,
                           const std::function<void()>& on_progress = {});

// The same of these processes alone.
ProcessScan scan_only(const std::set<pid_t>& pids, const std::set<dev_t>& devices);

}  // namespace rdmacg::daemon
