// Looks through every process for device contexts and account pages.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace rdmacg::host {

struct OpenContext {
  int fd;
  dev_t device;
  std::vector<std::uint64_t> tags;  // the accounts that it says it belongs to
};

struct SurveyedProcess {
  pid_t pid;
  uid_t uid;
  std::vector<OpenContext> contexts;
  std::map<std::uint64_t, std::string> pages;  // where below /proc/PID each account is
};

struct Survey {
  std::vector<SurveyedProcess> processes;
  // Of the pages found and the accounts asked about, those whose context lives, even if only a mapping or a
  // message in flight keeps it.
  std::set<std::uint64_t> alive;
};

// Its time grows with the node's open files. It calls `on_progress` for each process.
// `asked` are accounts whose fate the caller must know even if no process shows them.
Survey survey_processes(const std::set<dev_t>& devices, const std::set<std::uint64_t>& asked,
                        const std::function<void()>& on_progress = {});

// The same of these processes alone.
Survey survey_only(const std::set<pid_t>& pids, const std::set<dev_t>& devices);

}  // namespace rdmacg::host
