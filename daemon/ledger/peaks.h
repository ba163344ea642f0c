// What a budget has held: now, and at most.
//
// The daemon does not see each create, only each page's `held` and its `high`, the most that it ever held.
// So a peak is an upper bound: the sum of the highs of the contexts that were open together, but no more than
// the limit that was in force. It is exact when the contexts do not overlap in time.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "daemon/ledger/rare.h"
#include "protocol/account_page.h"

namespace rdmacg::ledger {

// A sum of what pages claim. A page can claim anything, and this cannot overflow.
__extension__ using Total = unsigned __int128;

inline Count saturate(Total total) { return static_cast<Count>(std::min<Total>(total, kMaxCount)); }
inline Count room(Count limit, Total load) { return load < limit ? static_cast<Count>(limit - load) : 0; }

// Orders the beginnings and ends of leases.
using Moment = std::uint64_t;
Moment next_moment();

// What outlives the leases. It includes descendants.
struct Tally {
  Count peak = 0;
  Count refused = 0;
  Count would_refuse = 0;
  Count created = 0;      // by the leases that have ended
  Count held_at_end = 0;  // by the same
  bool operator==(const Tally&) const = default;
};

// One reading of some pages.
struct Sample {
  Sample() = default;
  explicit Sample(const Counters& counters);
  Sample& operator+=(const Sample& other);

  PerResource<Total> held;
  PerResource<Total> high;
  PerResource<Count> highest;  // the high of one page, which unlike the sum was really reached
  bool overdrawn = false;      // a page went past its lease, so limits say nothing about its peak
};

// Or several, taken together by a budget further down.
struct EndedLease {
  Moment began;
  Moment ended;
  Sample last;
};

class Peaks {
 public:
  using LimitOf = std::function<std::optional<Count>(Resource)>;

  void add(const EndedLease& ended) { ended_.push_back(ended); }

  // The group is over a limit, as after that was lowered, so its peak may be too.
  void note_excess(Resource resource, Total load) {
    excess_.set(resource, std::max(excess_[resource], saturate(load)));
  }

  // Takes in the open leases and those that have ended since the last call. Returns the former as the
  // parent is to count them, and hands it the latter.
  Sample update(Sample open, const LimitOf& effective_limit, Peaks* parent);

  // While another meter counts exactly, these upper bounds would only spoil its peaks.
  void set_frozen(bool is_frozen) { is_frozen_ = is_frozen; }

  // `created` is what the lease had made.
  void tally_end(const PerResource<Total>& created, const Sample& last);
  void set_created_by_open(const PerResource<Total>& created);

  [[nodiscard]] Count created(Resource resource) const {
    return saturate(Total{figures_[resource].tally.created} + figures_[resource].created_by_open);
  }
  [[nodiscard]] Count current(Resource resource) const { return figures_[resource].current; }
  [[nodiscard]] Tally& tally(Resource resource) { return figures_[resource].tally; }
  [[nodiscard]] const Tally& tally(Resource resource) const { return figures_[resource].tally; }

 private:
  struct Figures {
    Count current = 0;
    Count created_by_open = 0;
    Tally tally;
  };

  PerResource<Figures> figures_;
  Rare<Count> excess_;
  std::vector<EndedLease> ended_;
  bool is_frozen_ = false;
};

}  // namespace rdmacg::ledger
