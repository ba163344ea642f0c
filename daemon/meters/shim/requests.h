// Decides what a shim asks, and reports refusals and failures. It knows no socket.
#pragma once

#include "daemon/meters/kernel/kernel_meter.h"
#include "daemon/meters/shim/accounts.h"

namespace rdmacg::daemon {

Reply make_reply(Verdict verdict, std::string_view line = "", Resource resource = Resource::other);

class Requests {
 public:
  Requests(const MeterParts& parts, Budgets& budgets, Accounts& accounts, const Meter& meter);

  void set_kernel_meter(KernelMeter* kernel) { kernel_ = kernel; }
  [[nodiscard]] bool has_kernel_meter() const { return kernel_ != nullptr; }

  // Empty if the credit is granted. The caller then hands the refusal to refuse(), if the job still waits.
  std::optional<ledger::Overrun> ask(Account& account, const Peer& peer, const Request& request);
  Reply refuse(Account& account, const Peer& peer, const Request& request, const ledger::Overrun& overrun);

  // Beside the kernel meter a shim needs no account.
  Reply failed(Account* account, const Peer& peer, const Request& request, std::string_view attempt);
  Reply headroom(const Peer& peer, const Request& request, std::string_view text);

 private:
  Reply explain_kernels_failure(Account* account, const Peer& peer, const Request& request);
  void report(Failure failure, const Account& account, const ledger::Overrun* overrun);

  const Meter& meter_;
  const host::Hierarchy& hierarchy_;
  const DeviceList& devices_;
  GroupTree& tree_;
  Budgets& budgets_;
  Accounts& accounts_;
  const RdmaController& controller_;
  Recorder& recorder_;
  KernelMeter* kernel_ = nullptr;
};

}  // namespace rdmacg::daemon
