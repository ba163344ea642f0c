#include "daemon/ledger/peaks.h"

#include <atomic>
#include <utility>

namespace rdmacg::ledger {
namespace {

// Its high is the largest sum of highs among those that were open together.
EndedLease taken_together(const std::vector<EndedLease>& leases) {
  std::vector<std::pair<Moment, const EndedLease*>> moments;
  for (const EndedLease& lease : leases) moments.insert(moments.end(), {{lease.began, &lease}, {lease.ended, &lease}});
  std::ranges::sort(moments);
  EndedLease all{moments.front().first, moments.back().first, {}};
  PerResource<Total> open;
  for (const auto& [moment, lease] : moments) {
    all.last.overdrawn |= lease->last.overdrawn;
    for (const Resource resource : kResources) {
      moment == lease->began ? open[resource] += lease->last.high[resource]
                             : open[resource] -= lease->last.high[resource];
      all.last.high[resource] = std::max(all.last.high[resource], open[resource]);
      all.last.highest[resource] = std::max(all.last.highest[resource], lease->last.highest[resource]);
    }
  }
  return all;
}

}  // namespace

Moment next_moment() {
  static std::atomic<Moment> last{0};
  return ++last;
}

Sample::Sample(const Counters& counters) : overdrawn(counters.overdrawn != 0) {
  for (const Resource resource : kResources) {
    const Count now = counters.of[resource].held;
    held[resource] = now;
    high[resource] = highest[resource] = std::max(now, counters.of[resource].high.load());
  }
}

Sample& Sample::operator+=(const Sample& other) {
  overdrawn |= other.overdrawn;
  for (const Resource resource : kResources) {
    held[resource] += other.held[resource];
    high[resource] += other.high[resource];
    highest[resource] = std::max(highest[resource], other.highest[resource]);
  }
  return *this;
}

void Peaks::tally_end(const PerResource<Total>& created, const Sample& last) {
  for (const Resource resource : kResources) {
    if (is_frozen_) break;
    Tally& tally = figures_[resource].tally;
    tally.created = saturate(tally.created + created[resource]);
    if (resource != Resource::hca_handle) tally.held_at_end = saturate(tally.held_at_end + last.held[resource]);
  }
}

void Peaks::set_created_by_open(const PerResource<Total>& created) {
  for (const Resource resource : kResources) {
    figures_[resource].created_by_open = is_frozen_ ? 0 : saturate(created[resource]);
  }
}

Sample Peaks::update(Sample open, const LimitOf& effective_limit, Peaks* parent) {
  std::optional<EndedLease> ended;
  if (!ended_.empty()) ended = taken_together(std::exchange(ended_, {}));
  Sample all = open;
  if (ended) all += ended->last;

  for (const Resource resource : kResources) {
    Figures& figures = figures_[resource];
    Count& peak = figures.tally.peak;
    Total bound = all.high[resource];
    // Contexts reach their highs at different times, but together they never passed a limit that was in force.
    if (bound > peak && !all.overdrawn) {
      const Total limit = effective_limit(resource).value_or(kUnlimited);
      bound = std::min(bound,
                       std::max({limit, Total{excess_[resource]}, all.held[resource], Total{all.highest[resource]}}));
    }
    figures.current = saturate(open.held[resource]);
    if (!is_frozen_) peak = std::max(peak, saturate(bound));
    // For the parent, the open and the ended leases add up to no more than this peak.
    open.high[resource] = std::min<Total>(open.high[resource], peak);
    if (ended) ended->last.high[resource] = std::min<Total>(all.high[resource], peak) - open.high[resource];
  }
  if (ended && parent != nullptr) parent->add(*ended);
  return open;
}

}  // namespace rdmacg::ledger
