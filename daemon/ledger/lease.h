// The credit of one device context: the daemon's half of the lease protocol (docs/architecture.md).
// The shim's half is Counter, in protocol/account_page.h.
//
// For each resource a lease has a `granted` and a `load`, which add up to those of its budget. The page's
// `allowance` is never above `granted`, except that it is unlimited where no limit applies.
#pragma once

#include "daemon/ledger/budget.h"

namespace rdmacg::ledger {

// A limit that a create would pass.
struct Overrun {
  Budget* budget;  // the innermost one without room
  Resource resource;
  Count held;
  Count limit;
  std::optional<Count> part;  // of the workload, if the limit is the pool
};

struct Decision {
  std::optional<Overrun> refusal;
  std::vector<Overrun> observed;  // limits that would have refused, had they been enforced
};

class Lease {
 public:
  // Takes over whatever the counters hold. Credit that an earlier daemon gave ends here.
  Lease(Budget& budget, Counters& counters, std::uint64_t account = 0, const Creations* created = nullptr);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // Grants credit up to every non-zero ticket, or for none of them. Counts nothing in the tallies.
  [[nodiscard]] Decision ask(const Amounts& asked);

  [[nodiscard]] Budget& budget() const { return budget_; }
  [[nodiscard]] const Counters& counters() const { return counters_; }
  [[nodiscard]] std::uint64_t account() const { return account_; }

 private:
  friend class Budget;

  [[nodiscard]] Count load(Resource resource) const { return granted_[resource] + ungranted_[resource]; }
  void add_created(PerResource<Total>& sum) const;
  void book(Resource resource, Count granted, Count new_load);
  void list_as_loaded(Resource resource, bool loaded);
  [[nodiscard]] bool is_overdrawn(Resource resource) const;
  void trim(Resource resource);
  void publish(Resource resource);
  void extend(Resource resource, Count ticket);
  [[nodiscard]] std::optional<Overrun> try_fit(Budget& budget, Resource resource, Count ticket, Count limit);
  [[nodiscard]] std::optional<Overrun> try_pool(Resource resource, Count ticket);
  [[nodiscard]] std::optional<Overrun> find_refusal(const Amounts& tickets);
  [[nodiscard]] std::optional<Overrun> observe(Resource resource, Count ticket);

  Budget& budget_;
  Counters& counters_;
  const Creations* created_;
  std::uint64_t account_;
  Moment began_ = next_moment();
  PerResource<Count> granted_;
  Rare<Count> ungranted_;  // the rest of the load
  std::uint32_t index_;    // in the budget's list of leases
  // No limit applies, so the allowance is unlimited and nothing is booked.
  PerResource<bool> unlimited_;
};

}  // namespace rdmacg::ledger
