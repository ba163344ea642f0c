// The daemon's half of the lease protocol: a tree of budgets for one device, and the accounts that
// draw on them. It does no I/O and owns no memory; callers keep budgets and accounts alive.
#pragma once

#include <optional>
#include <vector>

#include "protocol/account_page.h"

namespace rdmacg::ledger {

// Sums of what pages claim. A page can claim anything, and this cannot overflow.
__extension__ using Total = unsigned __int128;

struct Limits {
  PerResource<std::optional<Count>> enforced;
  PerResource<std::optional<Count>> observed;
  bool operator==(const Limits&) const = default;
};

// What outlives the accounts. It includes descendants.
struct Tally {
  Count peak = 0;
  Count refused = 0;
  Count would_refuse = 0;
  bool operator==(const Tally&) const = default;
};

class Account;
class Budget;

struct Breach {
  Budget* budget;  // the innermost one without room
  Resource resource;
  Count held;
  Count limit;
};

struct Decision {
  std::optional<Breach> refusal;
  std::vector<Breach> observed;  // limits that would have refused, had they been enforced
};

// One cgroup's budget on one device.
class Budget {
 public:
  explicit Budget(Budget* parent);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  // The new limits bind when this returns. Call sample() on the root first, or peaks that only the
  // old limits allowed are cut down to the new ones.
  void set_limits(const Limits& limits);

  // Brings current() and the peaks up to date, here and below.
  void sample();

  // How much more could be created here now, taking back idle credit to tell. Empty is no limit.
  [[nodiscard]] std::optional<Count> headroom(Resource resource);

  // Books use that went beyond a grant, here and below. Leases stay as they are if there is none.
  void find_overdrafts();

  void count_refusal(Resource resource);
  void count_would_refuse(Resource resource);

  [[nodiscard]] const Limits& limits() const { return limits_; }
  [[nodiscard]] std::optional<Count> effective_limit(Resource resource) const;
  // The limit, or more if that was lowered below what had been granted.
  [[nodiscard]] std::optional<Count> entitlement(Resource resource) const;
  [[nodiscard]] Count current(Resource resource) const { return meters_[resource].current; }
  [[nodiscard]] Tally& tally(Resource resource) { return meters_[resource].tally; }
  [[nodiscard]] const Tally& tally(Resource resource) const { return meters_[resource].tally; }

 private:
  friend class Account;

  struct Meter {
    Total granted = 0;  // credit out to the accounts below
    Total load = 0;     // that, plus use beyond grants that no limit further down has absorbed
    Count excess = 0;   // the highest load seen while a limit was broken, as after it was lowered
    // No more of one kind can exist here than hca_object allows of all, so ancestors see no more.
    Count cap = kUnlimited;
    Count current = 0;
    Tally tally;
  };

  struct Sample;

  Sample sample_below();
  // Takes back idle credit here and below, and finds any use that went beyond a grant.
  void recall(Resource resource);
  void add(Resource resource, Total granted, Total load);
  void cap_kinds(Count cap);
  void note_excess(Resource resource);
  [[nodiscard]] Budget* outermost_over(Resource resource);
  [[nodiscard]] Total held_below(Resource resource) const;
  [[nodiscard]] Total passed_up(Resource resource) const;
  [[nodiscard]] Total granted_up(Resource resource) const;
  [[nodiscard]] std::optional<Count> lease_ceiling(Resource resource) const;

  template <typename Visit>
  void for_each_account(const Visit& visit) const;
  template <typename Change>
  void absorb(Resource resource, const Change& change);
  template <typename Change>
  void reweigh(Resource resource, const Change& change);

  Budget* parent_;
  std::vector<Budget*> children_;
  std::vector<Account*> accounts_;
  Limits limits_;
  PerResource<Meter> meters_;
  PerResource<bool> crossed_;  // the observed limit; until then leases stop at it, so that we hear of it
};

// One device context.
class Account {
 public:
  // Takes over whatever the counters hold. A lease that an earlier daemon gave ends here.
  Account(Budget& budget, Counters& counters);
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;
  // Call sample() on the root first, to keep the account's peaks.
  ~Account();

  // Grants credit up to every non-zero ticket, or for none of them. Counts nothing in the tallies.
  [[nodiscard]] Decision ask(const Amounts& asked);

  [[nodiscard]] Budget& budget() const { return budget_; }

 private:
  friend class Budget;

  struct Lease {
    Count granted = 0;
    Count load = 0;  // at least `granted`
  };

  void book(Resource resource, Count granted, Count load);
  [[nodiscard]] bool is_overdrawn(Resource resource) const;
  void trim(Resource resource);
  void publish(Resource resource);
  void extend(Resource resource, Count ticket);
  [[nodiscard]] bool breaks(Budget& budget, Resource resource, Count ticket, Count limit);
  [[nodiscard]] std::optional<Breach> find_refusal(const Amounts& tickets);
  void observe(Resource resource, Count ticket, std::vector<Breach>& breaches);

  Budget& budget_;
  Counters& counters_;
  PerResource<Lease> leases_;
  // With no limit above it an account has endless credit, and nothing is booked for it.
  PerResource<bool> endless_;
};

}  // namespace rdmacg::ledger
