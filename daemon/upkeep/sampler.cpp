#include "daemon/upkeep/sampler.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kShortestStep = 1s;
// Longer than the minute after which the kernel meter recounts, so that its wake-up serves for both.
constexpr Clock::duration kQuietStep = 65s;
// Sampling gets this part of the loop's time at most.
constexpr int kSamplingParts = 200;

}  // namespace

Sampler::Sampler(const GroupTree& tree, const DeviceList& devices, Meter& meter, Timelines& timelines,
                 TableWatch& tables)
    : tree_(tree),
      devices_(devices),
      meter_(meter),
      timelines_(timelines),
      tables_(tables),
      timer_(Source::timer([] {})),  // its turn is all that is needed
      task_(Source::task([this] { work(); })),
      after_each_turn_([this] { after_turn(); }) {
  tables_.read_peaks_with([this](Resource table) {
    meter_.sample(tree_.root());
    TableWatch::Peaks peaks;
    for (const Device* device : devices_.listed())
      peaks[device] = meter_.counts(tree_.root(), *device).value_or(Counts())[table].peak;
    return peaks;
  });
}

Sampler::~Sampler() { tables_.read_peaks_with({}); }

void Sampler::after_turn() {
  const std::size_t contexts = tree_.root().contexts;
  if (round_ || (contexts == 0 && open_.empty())) return;
  const Clock::time_point now = Clock::now();
  // The last context's end is sampled at once, so that nothing is left to wake up for.
  if (now >= not_before_ || contexts == 0) {
    round_ = Round{TreeWalk(tree_, tree_.root())};
    task_.set_enabled(true);
  } else if (std::exchange(contexts_, contexts) != contexts) {
    timer_.fire_within(not_before_ - now);
  }
}

void Sampler::sample(const Group& group, Round& round) {
  const WallTime now = wall_time();
  for (const Device* device : devices_.listed()) {
    const std::optional<Counts> counts = meter_.counts(group, *device);
    if (!counts) continue;
    // One that has not changed is sampled at each doubling of its age, since a job is often quiet as it starts.
    const bool has_changed = timelines_.add(group, *device, *counts, now);
    const Clock::duration age = std::min<Clock::duration>(now - group.started.value_or(now), 1h);
    const Clock::duration step = has_changed ? age / static_cast<int>(model::kMaxPoints) : age;
    round.has_changes |= has_changed;
    round.step = std::min(step, round.step);
  }
}

void Sampler::work() {
  if (!round_) return;
  Round& round = *round_;
  const Clock::time_point began = Clock::now();
  if (round.cost == 0s) meter_.sample(tree_.root());
  const Group* group = nullptr;
  for (const Slice slice; (group = round.walk.next()) != nullptr;) {
    if (group->contexts == 0) {
      round.walk.skip_children();
    } else if (open_.contains(group->id) || is_recorded(*group, tree_.rules_of(*group))) {
      round.open.insert(group->id);
      sample(*group, round);
    }
    if (slice.is_over()) break;
  }
  round.cost += Clock::now() - began + 1ns;
  if (group != nullptr) return;
  end_round(std::move(round));
  round_.reset();
  task_.set_enabled(false);
}

void Sampler::end_round(Round round) {
  for (const std::uint64_t id : std::exchange(open_, round.open)) {
    if (const Group* group = round.open.contains(id) ? nullptr : tree_.by_id(id)) sample(*group, round);
  }
  for (const Device* device : devices_.listed()) {
    const Counts counts = meter_.counts(tree_.root(), *device).value_or(Counts());
    for (const Resource table : kResources) tables_.review(*device, table, counts[table].current);
  }

  const Clock::time_point now = Clock::now();
  if (now >= next_save_ || !round.has_changes) {
    timelines_.save();
    next_save_ = now + 1min;
  }
  const Clock::duration least = std::max(kShortestStep, kSamplingParts * round.cost);
  const Clock::duration wanted = std::min(round.step, kQuietStep);
  not_before_ = now + least;
  contexts_ = tree_.root().contexts;
  timer_.set_enabled(false);
  if (contexts_ != 0) timer_.fire_within(std::max(least, wanted));
}

}  // namespace rdmacg::daemon
