// Everything that the daemon knows about this node, wired together. The sockets work on this.
#pragma once

#include "daemon/core/backstop.h"
#include "daemon/core/recovery.h"
#include "daemon/history/event_log.h"
#include "daemon/io/worker.h"
#include "daemon/options.h"

namespace rdmacg::daemon {

class Node {
 public:
  // Has adopted every running job when it returns.
  Node(Options given, policy::Policy policy, host::Hierarchy followed);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  // Hears of contexts that have ended. Accounts and groups may be destroyed, so look them up afterwards.
  void settle();
  // The same for cgroups and devices too.
  void settle_all();

  // All or nothing.
  Result<> reload();
  void enforce(policy::Policy policy);

  const Options options;
  const host::Hierarchy hierarchy;
  host::Devices devices;
  Rulebook rulebook;
  GroupTree tree;
  StateLog state;
  Poller poller;
  Accounts accounts;
  store::History history;
  EventLog events;
  Worker scout;  // for what takes long to ask the kernel
  Recovery recovery;
  Count shim_requests = 0;

 private:
  void on_devices_changed();
  void on_group_finished(Group& group);

  Backstop backstop_;
  Fd uevents_;
  std::vector<Source> sources_;
};

}  // namespace rdmacg::daemon
