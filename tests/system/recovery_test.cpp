// The daemon is no single point of failure.
#include "base/text.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using Recovery = Guest;
using SlowRecovery = Guest;

constexpr const char* kDeny = R"("on_daemon_loss": "deny",)";

class EachLoss : public Guest, public testing::WithParamInterface<int> {
 protected:
  void lose() { GetParam() == SIGSTOP ? daemon_.signal(SIGSTOP) : static_cast<void>(daemon_.stop(GetParam())); }
  void regain() { GetParam() == SIGSTOP ? daemon_.signal(SIGCONT) : daemon_.start(); }
};

TEST_P(EachLoss, LeavesCountsLimitsPeaksAndRefusalsAsTheyWere) {
  start(kFiveAhs);
  Puppet idle = job("/test/job", kAlice);
  {
    Puppet finished = job("/test/job", kAlice);
    EXPECT_EQ(finished("make ah 9"), refused_after(5));
  }
  idle.must("make ah 2");
  idle.must("make hca_handle");
  const Json before = call(daemon_.runtime_dir(), "Status");
  ctl({"set", "/test/job", "mr=2"});  // last, so that nothing else saves it
  EXPECT_EQ(idle("make mr 9"), refused_after(2));
  idle.must("free mr 2");
  lose();
  regain();

  EXPECT_TRUE(holds("/test/job", {2, 4}));
  EXPECT_EQ(daemon_.usage("/test/job", "rxe0", "ah"), before["parameters"]["cgroups"][2]["devices"]["rxe0"]["ah"]);
  EXPECT_EQ(daemon_.usage("/test/job", "rxe0", "mr"),
            (Json{{"current", 0}, {"peak", 2}, {"limit", 2}, {"effective_limit", 2}, {"refused", 1}, {"created", 2}}));
  EXPECT_EQ(job("/test/job")("make ah 9"), refused_after(3));
  // Only a new close notifier can tell of this.
  idle.must("free hca_handle");
  EXPECT_TRUE(holds("/test/job", {1, 4}));
}

using EachLossShimOnly = EachLoss;

TEST_P(EachLossShimOnly, WithAllowJobsGoOnAndAreCountedAfterwards) {
  start(kFiveAhs);
  Puppet running = job("/test/job");
  Puppet ending = job("/test/job");
  lose();
  // Two seconds for each would outlast the puppet's patience.
  EXPECT_EQ(running("make ah 100"), Answer{100});
  EXPECT_EQ(ending.wait(), 0);
  Puppet newcomer = job("/test/new");
  EXPECT_EQ(newcomer("make ah 3"), Answer{3});
  regain();

  EXPECT_TRUE(eventually([&] { return holds("/test/job", {1, 102}) && holds("/test/new", {1, 5}); }));
  EXPECT_EQ(figure("/test/job", "ah", "refused"), 0);
  EXPECT_EQ(running.err(), "");
  EXPECT_EQ(running("make ah"), refused_after(0));
  EXPECT_EQ(job("/test/job")("make ah"), refused_after(0));
  EXPECT_EQ(newcomer("make ah 9"), refused_after(2));
}

TEST_P(EachLossShimOnly, WithDenyOnlyTheLeaseCanBeUsed) {
  start(R"({"cgroup": "/test/*", "limits": {"ah": 10}}, {"cgroup": "/test/*", "mode": "observe", "limits": {"mr": 1}})",
        kDeny);
  Puppet running = job("/test/job");
  ASSERT_EQ(running("exercise setup"), Answer{1});
  lose();
  const Answer leased = running("make ah 100");
  EXPECT_EQ(leased.error, ENOMEM);
  EXPECT_THAT(leased.count, testing::AllOf(testing::Gt(0), testing::Le(10)));
  EXPECT_THAT(running.err(), HasSubstr("rdmacgd does not answer, and on_daemon_loss is \"deny\""));
  EXPECT_EQ(running("exercise events"), Answer{1});
  EXPECT_EQ(running("make mr 9"), Answer{9});
  EXPECT_EQ(Puppet(metered("/test/new", {program("puppet")}))("open rxe0"), refused_after(0));
  regain();

  EXPECT_TRUE(eventually([&] { return our_counts("/test") == kernel_counts("/test"); }));
  EXPECT_EQ(running("make ah 100"), refused_after(10 - leased.count));
}

INSTANTIATE_TEST_SUITE_P(Recovery, EachLoss, testing::Values(SIGKILL, SIGTERM, SIGSTOP),
                         [](const auto& test) { return sigabbrev_np(test.param); });

INSTANTIATE_TEST_SUITE_P(Recovery, EachLossShimOnly, testing::Values(SIGKILL, SIGTERM, SIGSTOP),
                         [](const auto& test) { return sigabbrev_np(test.param); });

TEST_F(Recovery, AJobFromBeforeTheFirstDaemonIsAdoptedWithItsOwnLimit) {
  Spawn spawn = shimmed("/test/job", {program("puppet")}, kAlice);
  spawn.env["RDMACG_RUN"] = "1a:mr=1";
  Puppet early = prepared(spawn);
  early.must("make ah 3");
  start(kFiveAhs);
  EXPECT_TRUE(holds("/test/job", {1, 5}));
  EXPECT_EQ(early("make ah 9"), refused_after(2));
  EXPECT_EQ(early("make mr 9"), refused_after(1));
}

TEST_F(SlowRecovery, WhatIsHeldAboveALoweredLimitStillCountsAtTheParent) {
  const std::string parent = R"({"cgroup": "/test", "limits": {"ah": 20}})";
  start(parent);
  Puppet large = job("/test/large");
  Puppet neighbour = job("/test/neighbour");
  large.must("make ah 14");
  write_policy(parent + R"(, {"cgroup": "/test/large", "limits": {"ah": 8}})");
  // Lowered while it is down, and then while it runs.
  for (int restart = 0; restart < 3; ++restart) {
    if (restart == 2) ctl({"set", "/test/large", "hca_object=4"});
    daemon_.stop(SIGKILL);
    daemon_.start();
    EXPECT_EQ(large("make ah"), refused_after(0));
    EXPECT_EQ(neighbour("make ah 20"), refused_after(6));
    neighbour.must("free ah 20");
  }
}

TEST_F(Recovery, AnotherDaemonsJobsAreLeftAlone) {
  start(kFiveAhs);
  Puppet puppet = job("/test/job");
  Daemon other("{}");
  other.start();
  EXPECT_EQ(call(other.runtime_dir(), "Describe")["parameters"]["contexts"], 0);
  EXPECT_EQ(puppet("make ah 9"), refused_after(5));
}

TEST_F(Recovery, AJobThatEndsUnseenStillReachesTheHistory) {
  start(kFiveAhs);
  {
    Puppet puppet = job("/test/job");
    EXPECT_EQ(puppet("make ah 9"), refused_after(5));
    daemon_.stop();
  }
  remove_cgroup("/test/job");
  for (int restart = 0; restart < 2; ++restart) {
    daemon_.start();
    const Json history = daemon_.json({"history"})["history"];
    ASSERT_EQ(history.size(), 1);
    EXPECT_EQ(against_limits(history[0]["devices"]["rxe0"]["ah"]),
              (Json{{"peak", 5}, {"limit", 5}, {"effective_limit", 5}, {"refused", 1}}));
    daemon_.stop(SIGKILL);
  }
}

}  // namespace
}  // namespace rdmacg::test
