// Brings the accounts in line with what processes really hold. One path serves a daemon that has
// just started, one that a job gave up waiting for, and a context that outlived its opener.
#pragma once

#include "daemon/core/accounts.h"
#include "daemon/io/worker.h"
#include "host/survey.h"

namespace rdmacg::daemon {

class Recovery {
 public:
  Recovery(const std::string& runtime_dir, const host::Devices& devices, GroupTree& tree, StateLog& state,
           Accounts& accounts, Worker& scout);

  // At start, before anyone is answered.
  void run_now();

  void job_gave_up();
  void holder_ended() { schedule(); }

  // Calls back once the survey that is under way or due has been applied, or has taken too long.
  void when_settled(Source::Callback callback);

  // Calls back with a survey that begins after now.
  void when_surveyed(std::function<void(const host::Survey&)> callback);

 private:
  [[nodiscard]] bool is_due() const { return wanted_ || !accounts_.orphans().empty(); }
  void schedule();
  void start();
  void apply(const host::Survey& survey, const std::set<std::uint64_t>& doubtful);
  void adopt(const host::Survey& survey, const host::Holding& holding, std::uint64_t id, const std::string& location);
  void release_waiters();
  void check_unwatched();

  std::set<std::string> runtime_dirs_;  // ours, as given and resolved
  const host::Devices& devices_;
  GroupTree& tree_;
  StateLog& state_;
  Accounts& accounts_;
  Worker& scout_;
  bool wanted_ = false;
  bool running_ = false;
  Clock::time_point not_before_;
  std::vector<Source::Callback> waiters_;
  std::vector<std::function<void(const host::Survey&)>> readers_;
  // Accounts without a lifeline, and where their holder has the page.
  std::map<std::uint64_t, std::string> unwatched_;
  Source timer_;
  Source patience_;
  Source next_check_;
};

}  // namespace rdmacg::daemon
