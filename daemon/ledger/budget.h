// A tree of budgets for one device: the daemon's own record of the credit that is out. It does no
// I/O and owns no memory; callers keep budgets and leases alive.
//
// A budget has three quantities for each resource:
//
//   limit    what the group may hold; empty if it has no limit of its own
//   granted  the credit that the leases below have been given
//   load     that, plus what their pages hold beyond it, as after a time without a daemon
//
// and keeps three invariants:
//
//   1. granted <= load.
//   2. Credit is granted only while load stays within the limit, here and at every ancestor.
//   3. A parent counts a child's load only up to the child's limit, or what was granted to it if that
//      is more. Pages can lie, and a lie must take no more from neighbours than honest use could.
//
// A reserve is a second limit of the root. All load counts against it, but it refuses only the leases that may not
// use the reserve. So does the pool of a guarantee, against which counts all load but what fits in a workload's part.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "daemon/ledger/peaks.h"

namespace rdmacg::ledger {

struct Limits {
  PerResource<std::optional<Count>> enforced;
  PerResource<std::optional<Count>> observed;
  PerResource<std::optional<Count>> unreserved;  // only of the root
  bool may_use_reserve = false;                  // here and below

  bool operator==(const Limits&) const = default;
};

// Of the root, for a table with a guarantee.
struct Split {
  Count guaranteed = 0;
  Count pool = 0;
  bool is_observed = false;

  bool operator==(const Split&) const = default;
};

class Lease;

// One group's budget on one device.
class Budget {
 public:
  explicit Budget(Budget* parent, std::uint64_t group = 0);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  // The new limits bind when this returns.
  void set_limits(const Limits& limits);

  // This and set_dues grant and take back parts, the oldest workload first.
  void set_splits(const PerResource<std::optional<Split>>& splits);
  [[nodiscard]] bool has_splits(const PerResource<std::optional<Split>>& splits) const {
    return splits == (pools_ ? pools_->splits : PerResource<std::optional<Split>>());
  }
  // Makes it a workload, for good. It keeps as much of a part that is no longer due as it holds.
  void set_dues(const PerResource<Count>& dues, bool is_rescued);
  [[nodiscard]] Count part(Resource resource) const { return stake_ ? stake_->part[resource] : 0; }

  // How much more could be created here now, taking back idle credit to tell. Empty is no limit.
  [[nodiscard]] std::optional<Count> headroom(Resource resource);

  // Adds to the load what pages hold beyond their leases, here and below.
  void find_overdrafts();

  // Brings current() and the peaks up to date, here and below.
  void sample() {
    PerResource<Total> created;
    sample_below(created);
  }
  void set_peaks_frozen(bool is_frozen) { peaks_.set_frozen(is_frozen); }

  void count_refusal(Resource resource);
  void count_would_refuse(Resource resource);

  [[nodiscard]] std::uint64_t group() const { return group_; }
  [[nodiscard]] Limits limits() const;
  [[nodiscard]] std::optional<Count> effective_limit(Resource resource) const;
  // The limit, or what had been granted if the limit was lowered below that.
  [[nodiscard]] std::optional<Count> entitlement(Resource resource) const;
  [[nodiscard]] Count current(Resource resource) const { return peaks_.current(resource); }
  [[nodiscard]] Count created(Resource resource) const { return peaks_.created(resource); }
  [[nodiscard]] Tally& tally(Resource resource) { return peaks_.tally(resource); }
  [[nodiscard]] const Tally& tally(Resource resource) const { return peaks_.tally(resource); }
  // Whether a lease has ended here or below that the peaks do not include yet.
  [[nodiscard]] bool is_sample_due() const { return ended_below_ != 0; }

  // The leases with a load of a limited resource, here and below.
  [[nodiscard]] std::vector<const Lease*> loaded_leases(Resource resource) const;

 private:
  friend class Lease;

  struct Charge {
    Total granted = 0;
    Total load = 0;
  };

  struct Stake {
    PerResource<Count> due;
    PerResource<Count> part;
    bool is_rescued = false;
  };

  struct Pools {
    PerResource<std::optional<Split>> splits;
    PerResource<bool> crossed;  // as crossed_, for one that is observed
    std::vector<Budget*> holders;
  };

  // A recall visits every lease after a change of limits. Otherwise only those with a load have anything to give back.
  enum class Reach { loaded, all };

  void add(Resource resource, Total granted, Total load);
  [[nodiscard]] Count cap(Resource resource) const { return (capped_ & bit_of(resource)) != 0 ? cap_ : kUnlimited; }
  [[nodiscard]] Total granted_for_parent(Resource resource) const;
  [[nodiscard]] Total load_for_parent(Resource resource) const;
  // Where leases stop: the enforced limit, or an observed one that has not been crossed.
  [[nodiscard]] std::optional<Count> lease_ceiling(Resource resource, bool may_use_reserve = false) const;
  [[nodiscard]] std::optional<Count> limit_for(Resource resource, bool may_use_reserve) const;
  [[nodiscard]] bool may_use_reserve() const {
    return may_use_reserve_ || (parent_ != nullptr && parent_->may_use_reserve());
  }
  [[nodiscard]] Budget* outermost_over_ceiling(Resource resource);

  [[nodiscard]] Budget& root() const;
  [[nodiscard]] Budget* holder() const;
  // Null unless the table has a pool that binds this budget, or would.
  [[nodiscard]] const Split* split(Resource resource) const;
  [[nodiscard]] Count pool_size(Resource resource) const;
  [[nodiscard]] Total pool_use(Resource resource) const;
  // In its workload's part, and in the pool.
  [[nodiscard]] Count pool_room(Resource resource) const;
  [[nodiscard]] bool overdraws_pool(Resource resource) const;
  // `extra` is for this budget's workload, beyond its due.
  void settle_parts(Resource resource, Count extra = 0);

  // Takes back idle credit here and below.
  void recall(Resource resource, Reach reach);
  void set_kinds_capped(bool capped);

  template <typename Change>
  void change_weight(Resource resource, const Change& change);

  // `change` adds load that nobody granted, which may leave no room for the credit that is out. Below a
  // budget that was over its ceiling already no credit is out, which spares a restart a recall for each page.
  template <typename Change>
  void add_ungranted(Resource resource, const Change& change) {
    const Budget* before = outermost_over_ceiling(resource);
    change();
    Budget* after = outermost_over_ceiling(resource);
    if (after != nullptr && after != before) after->recall(resource, Reach::loaded);
  }

  // `visit` may take the lease's load away.
  template <typename Visit>
  void for_each_lease(Resource resource, Reach reach, const Visit& visit) const {
    if (reach == Reach::all ? leases_below_ == 0 : loaded_below_[resource] == 0) return;
    for (std::size_t i = leases_.size(); i-- > 0;) {
      if (reach == Reach::all || (loaded_[i] & bit_of(resource)) != 0) visit(*leases_[i]);
    }
    for (const Budget* child : children_) child->for_each_lease(resource, reach, visit);
  }

  // Adds to `created` what the open leases have made.
  Sample sample_below(PerResource<Total>& created);
  void on_lease_ended(const EndedLease& ended, const PerResource<Total>& created);

  Budget* parent_;
  std::uint64_t group_;
  std::size_t index_ = 0;  // in the parent's children_
  std::vector<Budget*> children_;
  std::vector<Lease*> leases_;
  std::vector<std::uint16_t> loaded_;  // for each of those, a bit for each resource of which it has a load
  std::size_t leases_below_ = 0;
  std::size_t ended_below_ = 0;  // since the last sample
  PerResource<std::optional<Count>> enforced_;
  Rare<std::optional<Count>> observed_;
  Rare<std::optional<Count>> unreserved_;
  bool may_use_reserve_ = false;
  std::unique_ptr<Stake> stake_;  // of a workload
  std::unique_ptr<Pools> pools_;  // of the root
  PerResource<Charge> charges_;
  // No more of one kind can exist here than hca_object allows of all, so the parent counts no more.
  Count cap_ = kUnlimited;
  std::uint32_t capped_ = 0;                 // a bit for each resource
  PerResource<std::uint32_t> loaded_below_;  // leases with a load, here and below
  PerResource<bool> crossed_;                // the observed limit; until then leases stop at it, so that we hear of it
  Peaks peaks_;
};

}  // namespace rdmacg::ledger
