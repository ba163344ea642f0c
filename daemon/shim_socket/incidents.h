// Turns refusals and failed creates into events, finding the cause while the evidence is there.
#pragma once

#include "daemon/node.h"

namespace rdmacg::daemon {

class Incidents {
 public:
  explicit Incidents(Node& node);

  // Each counts the incident, and returns what the job is to be told.
  Reply refused(Account& account, const Peer& peer, const Request& request, const ledger::Breach& breach);
  void would_refuse(Account& account, const Peer& peer, const Request& request, const ledger::Breach& breach);
  Reply failed(Account& account, const Peer& peer, const Request& request);

 private:
  struct Scene {
    Account& account;
    const Peer& peer;
    const Request& request;
    Resource resource;
  };

  const Json& record(const Scene& scene, std::string_view cause, Count detail, const std::function<Json()>& describe);
  Json describe_breach(const Scene& scene, const ledger::Breach& breach, bool observed);
  [[nodiscard]] std::optional<Json> find_kernel_limit(const Scene& scene, const host::Process& process) const;
  static std::optional<Json> find_memlock(const Scene& scene, const host::Process& process);
  std::optional<Json> find_full_table(const Scene& scene);
  void ask_kernel_about_table(const Scene& scene, std::int64_t event);
  [[nodiscard]] std::optional<Count> terminate_after(const Account& account) const;

  Node& node_;
  Result<host::Hierarchy> rdma_hierarchy_;
  // Events that wait for the kernel's count of a table.
  std::map<std::pair<std::string, Resource>, std::vector<std::int64_t>> inquiries_;
};

}  // namespace rdmacg::daemon
