// Decides what a shim asks, and reports refusals and failures. It knows no socket.
#pragma once

#include "daemon/meters/backstop.h"
#include "daemon/meters/shim/accounts.h"

namespace rdmacg::daemon {

Reply make_reply(Verdict verdict, std::string_view line = "", Resource resource = Resource::other);

class Requests {
 public:
  Requests(const host::Hierarchy& hierarchy, const DeviceList& devices, GroupTree& tree, Budgets& budgets,
           Accounts& accounts, const Backstop& backstop, Recorder& recorder);

  // Empty if the credit is granted. The caller then hands the refusal to refuse(), if the job still waits.
  std::optional<ledger::Overrun> ask(Account& account, const Peer& peer, const Request& request);
  Reply refuse(Account& account, const Peer& peer, const Request& request, const ledger::Overrun& overrun);

  Reply failed(const Account& account, const Peer& peer, const Request& request);
  Reply headroom(const Peer& peer, const Request& request, std::string_view text);

 private:
  void report(Failure failure, const Account& account, const ledger::Overrun* overrun);

  const host::Hierarchy& hierarchy_;
  const DeviceList& devices_;
  GroupTree& tree_;
  Budgets& budgets_;
  Accounts& accounts_;
  const Backstop& backstop_;
  Recorder& recorder_;
};

}  // namespace rdmacg::daemon
