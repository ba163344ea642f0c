// The timelines of the groups that the history will keep.
#pragma once

#include "daemon/groups/reports.h"

namespace rdmacg::daemon {

class Timelines {
 public:
  Timelines(const GroupTree& tree, store::StateLog& state, const store::SavedState& saved);
  Timelines(const Timelines&) = delete;
  Timelines& operator=(const Timelines&) = delete;
  ~Timelines() { save(); }

  // Returns whether a count has changed.
  bool add(const Group& group, const Device& device, const Counts& counts, WallTime now);
  [[nodiscard]] std::optional<model::Timeline> of(const Group& group) const;
  void forget(const Group& group);

  // Puts those that have changed in the state log.
  void save();

 private:
  store::StateLog& state_;
  std::unordered_map<std::uint64_t, model::Timeline> by_group_;
  std::set<std::uint64_t> unsaved_;
};

// Adds a sample of each resource, and returns whether one has changed.
bool add_samples(model::Timeline& timeline, const Group& group, const Device& device, const Counts& counts,
                 WallTime now);

}  // namespace rdmacg::daemon
