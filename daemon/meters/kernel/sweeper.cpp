#include "daemon/meters/kernel/sweeper.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

// A round stores every open event, so a job that spins at its limit gets one only this often.
constexpr auto kRelaxed = 30s;
constexpr auto kPrompt = 50ms;
constexpr std::size_t kFewReports = 256;
// With a disk that takes longer than this, the room that running jobs need comes first.
constexpr auto kDiskPatience = 10s;

}  // namespace

Sweeper::Sweeper(const Loaded& loaded, CounterMap& counters, KernelFailures& failures, Recorder& recorder)
    : loaded_(loaded),
      counters_(counters),
      failures_(failures),
      recorder_(recorder),
      timer_(Source::timer([this] { on_timer(); })) {}

void Sweeper::plan() {
  if (round_) return;
  if (counters_.departures() != swept_departures_ || failures_.taken().size() > lasting_reports_ + kFewReports) {
    timer_.fire_within(kPrompt);
  } else if (counters_.has_leaving() || !failures_.taken().empty()) {
    timer_.fire_within(kRelaxed);
  }
}

bool Sweeper::is_crowded() const {
  bpf::Shared& shared = loaded_.shared();
  bool has_large_workload = false;
  loader::for_each_bit(shared.counter_slots, [&](std::uint32_t slot) {
    const bpf::Workload& workload = loaded_.counter(slot).workload;
    has_large_workload |= workload.taken[bpf::kCounterTable] > bpf::kMaxCounters / 16 ||
                          workload.taken[bpf::kReportTable] > bpf::kMaxReports / 8;
  });
  return has_large_workload || loader::atomically(shared.taken[bpf::kCounterTable]) > bpf::kMaxCounters / 4 * 3 ||
         loader::atomically(shared.taken[bpf::kReportTable]) > bpf::kMaxReports / 4 * 3;
}

void Sweeper::on_timer() {
  if (!round_) {
    round_ = std::make_shared<Round>(Round{failures_.taken(), counters_.departures(), Clock::now()});
    recorder_.when_on_disk([this, round = std::weak_ptr(round_)] {
      if (!round.expired()) finish();
    });
  } else if (Clock::now() - round_->began > kDiskPatience && is_crowded()) {
    // Only what the Recorder has turned into events, so that no stamp goes to a report's successor.
    recorder_.when_stored([this, round = std::weak_ptr(round_)] {
      if (!round.expired()) finish();
    });
  }
  if (round_) timer_.fire_within(1s);
}

void Sweeper::finish() {
  const std::shared_ptr<Round> round = std::move(round_);
  failures_.free(round->reports);
  lasting_reports_ = std::min(round->reports.size(), failures_.taken().size());
  counters_.free_leaving(swept_departures_ = round->departures);
  timer_.set_enabled(false);
  plan();
}

}  // namespace rdmacg::daemon
