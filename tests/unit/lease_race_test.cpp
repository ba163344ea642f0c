// The lease protocol under real threads. Run it under ThreadSanitizer too.
#include <gtest/gtest.h>

#include <latch>
#include <mutex>
#include <thread>

#include "daemon/ledger/lease.h"

namespace rdmacg::ledger {
namespace {

constexpr Count kLimit = 100;
constexpr std::size_t kThreads = 6;

// Three contexts in two cgroups below one limit. The mutex stands for the daemon's single thread.
class Race {
 public:
  Race() {
    set_limit(kLimit);
    for (std::size_t i = 0; i < pages_.size(); ++i) accounts_[i].emplace(i == 0 ? left_ : right_, pages_[i]);
  }

  bool create(std::size_t thread) {
    Amounts tickets;
    tickets[Resource::qp] = counter(thread).claim(1);
    if (!counter(thread).covers(tickets[Resource::qp]) && !ask(thread, tickets)) {
      counter(thread).abandon(1);
      return false;
    }
    counter(thread).commit(1);
    return true;
  }

  void destroy(std::size_t thread) { counter(thread).release(1); }

  void set_limit(Count limit) {
    const std::lock_guard lock(daemon_);
    Limits limits;
    limits.enforced[Resource::qp] = limit;
    root_.sample();
    root_.set_limits(limits);
  }

  std::optional<Count> recall() {
    const std::lock_guard lock(daemon_);
    return root_.headroom(Resource::qp);
  }

  // Repeats `meddle` for as long as any thread is in `work`.
  template <typename Work, typename Meddle>
  static void run(const Work& work, const Meddle& meddle) {
    std::atomic<std::size_t> working = kThreads;
    std::latch start(kThreads);
    std::array<std::jthread, kThreads> threads;
    for (std::size_t i = 0; i < kThreads; ++i) {
      threads[i] = std::jthread([&, i] {
        start.arrive_and_wait();
        work(i);
        --working;
      });
    }
    // Waking from a sleep interrupts a worker anywhere, also where there is only one core.
    for (; working != 0; std::this_thread::sleep_for(std::chrono::microseconds(1))) meddle();
  }

  // Every thread creates until it is refused, among recalls.
  Count fill() {
    std::atomic<Count> admitted = 0;
    run(
        [&](std::size_t thread) {
          while (admitted <= kLimit && create(thread)) ++admitted;
        },
        [&] { recall(); });
    return admitted;
  }

 private:
  Counter& counter(std::size_t thread) { return pages_[thread % pages_.size()].of[Resource::qp]; }

  bool ask(std::size_t thread, const Amounts& tickets) {
    const std::lock_guard lock(daemon_);
    return !accounts_[thread % accounts_.size()]->ask(tickets).refusal;
  }

  std::mutex daemon_;
  Budget root_{nullptr};
  Budget left_{&root_};
  Budget right_{&root_};
  std::array<Counters, 3> pages_{};
  std::array<std::optional<Lease>, 3> accounts_;
};

TEST(LeaseRace, ThreadsGetExactlyTheLimit) {
  for (int round = 0; round < 200; ++round) ASSERT_EQ(Race().fill(), kLimit) << "round " << round;
}

TEST(LeaseRace, ChurnAtTheLimitNeitherOvershootsNorLeaks) {
  constexpr Count kTight = 2;
  Race race;
  race.set_limit(kTight);
  std::atomic<Count> live = 0;
  std::atomic<Count> overshoots = 0;
  Race::run(
      [&](std::size_t thread) {
        for (int i = 0; i < 100'000; ++i) {
          if (!race.create(thread)) continue;
          if (++live > kTight) ++overshoots;
          if (i % 256 == 0) std::this_thread::yield();
          --live;
          race.destroy(thread);
        }
      },
      [&] { race.recall(); });
  EXPECT_EQ(overshoots, 0);
  EXPECT_EQ(race.recall(), kTight);
}

TEST(LeaseRace, ChurnBelowTheLimitIsNeverRefused) {
  Race race;
  race.set_limit(kThreads);
  std::atomic<Count> refusals = 0;
  Race::run(
      [&](std::size_t thread) {
        for (int i = 0; i < 100'000; ++i) {
          if (race.create(thread)) {
            race.destroy(thread);
          } else {
            ++refusals;
          }
        }
      },
      [&] { race.recall(); });
  EXPECT_EQ(refusals, 0);
}

TEST(LeaseRace, LoweredLimitBindsAsSoonAsItIsSet) {
  Race race;
  std::atomic<Count> phase = 0;  // odd while the limit is zero
  std::atomic<Count> late = 0;
  Race::run(
      [&](std::size_t thread) {
        for (int i = 0; i < 100'000; ++i) {
          const Count before = phase;
          if (!race.create(thread)) continue;
          if (before % 2 == 1 && phase == before) ++late;
          race.destroy(thread);
        }
      },
      [&] {
        race.set_limit(0);
        ++phase;
        std::this_thread::yield();
        ++phase;
        race.set_limit(kLimit);
      });
  EXPECT_EQ(late, 0);
  EXPECT_EQ(race.fill(), kLimit);
}

}  // namespace
}  // namespace rdmacg::ledger
