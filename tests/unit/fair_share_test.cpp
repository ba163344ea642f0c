#include "daemon/io/fair_share.h"

#include <gtest/gtest.h>

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

constexpr Clock::time_point kStart{1s};

TEST(TimeShare, ABurstIsFreeAndThenEachMillisecondCostsTen) {
  TimeShare share;
  share.spend(kStart, TimeShare::kBurst, 1s);
  EXPECT_EQ(share.pause(kStart), 0s);
  share.spend(kStart, 1ms, 1s);
  EXPECT_EQ(share.pause(kStart), 10ms);
  EXPECT_EQ(share.pause(kStart + 10ms), 0s);
}

TEST(TimeShare, AClientThatNeverStopsGetsATenth) {
  TimeShare share;
  Clock::duration served = 0s;
  for (Clock::time_point now = kStart; now < kStart + 1000s; now += share.pause(now)) {
    now += 1ms;
    served += 1ms;
    share.spend(now, 1ms, 1s);
  }
  EXPECT_NEAR(std::chrono::duration<double>(served - TimeShare::kBurst).count(), 100, 0.01);
}

TEST(TimeShare, IdlenessSavesUpOneBurstAndNoMore) {
  TimeShare share;
  share.spend(kStart, 1h, 1s);
  share.spend(kStart + 24h, TimeShare::kBurst + 1ms, 1s);
  EXPECT_EQ(share.pause(kStart + 24h), 10ms);
}

// A shim that waited too long would take the daemon for lost.
TEST(TimeShare, NoDebtMakesALongerPauseThanTheLongest) {
  TimeShare share;
  for (int i = 0; i < 1000; ++i) share.spend(kStart, 1s, 250ms);
  EXPECT_EQ(share.pause(kStart), 250ms);
}

}  // namespace
}  // namespace rdmacg::daemon
