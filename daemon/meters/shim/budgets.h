// The ledger's budgets, one for each group and device that has had a context, kept in step with the rules.
#pragma once

#include "daemon/devices/device_list.h"
#include "daemon/groups/group_tree.h"
#include "daemon/groups/reports.h"
#include "daemon/ledger/lease.h"

namespace rdmacg::daemon {

class Budgets {
 public:
  // What the kernel meter leaves to these budgets.
  enum class Part { everything, limits, runs };

  Budgets(const DeviceList& devices, GroupTree& tree, store::StateLog& state, Part part);
  Budgets(const Budgets&) = delete;
  Budgets& operator=(const Budgets&) = delete;
  ~Budgets();

  // Until finish_restoring(), each budget's limits are what it was entitled to under the last daemon, and
  // not the rules'. Otherwise, what a group holds above a limit that was lowered would look like a
  // page's lie, and its ancestors would not count it.
  void restore(const store::SavedState& saved);
  void finish_restoring();

  [[nodiscard]] Part part() const { return part_; }
  void set_part(Part part);

  // Makes it, and its ancestors', if need be.
  ledger::Budget& budget(const Group& group, const Device& device);

  enum class Keep { none, tighter };
  void apply_limits(const Group& group, Keep keep = Keep::none);
  // A cpuset can change without a word to us, so the limits that depend on one are checked before a new context.
  void recount_cpus(const Group& group);
  void forget(const Group& group);

  void sample(const Group& top);
  void find_overdrafts();
  [[nodiscard]] std::optional<Counts> counts(const Group& group, const Device& device) const;
  [[nodiscard]] PerResource<Count> parts(const Group& group, const Device& device) const;

  [[nodiscard]] model::Breach breach_of(const ledger::Overrun& overrun, const Device& device, bool observed) const;
  // The least on the way to the root.
  [[nodiscard]] std::optional<Count> terminate_after(const Group& group, const Device& device) const;

  // Saves the tallies of the group and its ancestors. Peaks that are not yet sampled follow within a second.
  void save_path(const Group& group, const Device& device);
  void save_all();

 private:
  using Key = store::SavedState::GroupAndDevice;

  struct Origin {
    Resource resource;
    bool observed;
    std::shared_ptr<const model::LimitOrigin> origin;
  };

  struct Entry {
    Entry(ledger::Budget* parent, std::uint64_t group) : budget(parent, group) {}

    ledger::Budget budget;
    std::vector<Origin> origins;  // of its limits
    std::optional<Count> terminate_after;
    bool is_used = false;  // else it was made ahead, to hold a part
  };

  Entry& entry_of(const Group& group, const Device& device);
  void apply_guarantee(Entry& entry, const Group& group, const Device& device);
  void apply(Entry& entry, const Group& group, ResolvedLimits resolved) const;
  void apply_to_all();
  static ResolvedLimits::Set enforced_limits(const Entry& entry);
  void save(const Key& key, const ledger::Budget& budget);
  void destroy_below(const Group& group);

  const DeviceList& devices_;
  GroupTree& tree_;
  store::StateLog& state_;
  std::map<Key, Entry> entries_;
  Part part_;
  bool restoring_ = false;
  std::set<Key> unsampled_;
  Source sample_timer_;
};

}  // namespace rdmacg::daemon
