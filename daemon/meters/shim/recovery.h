// Brings the accounts in line with what processes really hold, by a scan of /proc. One path serves a daemon
// that has just started, one that a job gave up waiting for, and a context that outlived its opener.
#pragma once

#include "daemon/devices/process_scan.h"
#include "daemon/io/heartbeat.h"
#include "daemon/meters/shim/accounts.h"

namespace rdmacg::daemon {

class Recovery {
 public:
  Recovery(const std::string& runtime_dir, const DeviceList& devices, Budgets& budgets, Accounts& accounts,
           Worker& worker, Heartbeat& heartbeat);

  // At start, before anyone is answered.
  void adopt_running_jobs(const std::map<std::uint64_t, store::SavedAccount>& saved);

  // There may be accounts that we have not seen.
  void scan_soon();
  // Call after the accounts have settled.
  void look_for_orphans();

  // Calls back once the scan that is under way or due has been applied, or after two seconds.
  void when_settled(Source::Callback callback);
  // Calls back with a scan that begins after now.
  using Reader = std::function<void(const ProcessScan&)>;
  void when_scanned(Reader reader);
  // The same for a few processes. It adopts their accounts, and ends none.
  void scan_only(std::set<pid_t> pids, Reader reader);

 private:
  using Saved = std::map<std::uint64_t, store::SavedAccount>;

  [[nodiscard]] bool is_due() const { return wanted_ || !accounts_.orphans().empty(); }
  void schedule();
  void start();
  void apply(const ProcessScan& scan, const std::set<std::uint64_t>& asked, const Saved& saved);
  void adopt_pages(const ProcessScan& scan, const Saved& saved);
  void adopt(const ProcessScan& scan, const ScannedProcess& process, std::uint64_t id,
             const store::SavedAccount* saved);
  void restore_without_page(const ScannedProcess& process, const OpenContext& context,
                            const store::SavedAccount& saved);
  std::set<std::uint64_t> find_holders(const ProcessScan& scan);
  void check_unwatched();

  std::set<std::string> runtime_dirs_;  // ours, as given and resolved
  const DeviceList& devices_;
  Budgets& budgets_;
  Accounts& accounts_;
  Worker& worker_;
  Heartbeat& heartbeat_;
  bool wanted_ = false;
  bool running_ = false;
  Clock::time_point not_before_;
  Waiters waiters_{std::chrono::seconds(2)};
  std::vector<Reader> readers_;
  // Accounts without a close notifier, and where their holder has the page.
  std::map<std::uint64_t, std::string> unwatched_;
  Source timer_;
  Source next_check_;
};

}  // namespace rdmacg::daemon
