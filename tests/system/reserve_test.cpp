// Room that processes leave for storage.
#include "tests/system/kernel.h"
#include "tests/system/storage.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;

constexpr const char* kStorage = R"({"cgroup": "/test/storage", "may_use_reserve": true})";

using SlowKernelReserve = Kernel;

TEST_F(SlowKernelReserve, RacingJobsStopAtExactlyTheReserveOfTheRealTableAndStorageTakesTheRest) {
  start(kStorage, R"("devices": [{"device": "rxe0", "reserve": {"ah": 2767}}],)");
  std::vector<Puppet> racers;
  for (const char* name : {"/test/a", "/test/b", "/test/c", "/test/d"}) racers.push_back(job(name));
  EXPECT_EQ(race_until_refused(racers, "make ah 40000"), 30000);
  EXPECT_EQ(kernel_counts("/test")[1], 30000 + 2 * std::ssize(racers));
  EXPECT_THAT(daemon_.ctl({"why", "/test/a"}).out, HasSubstr("reserve"));

  Puppet storage = job("/test/storage");
  // It ends at the driver's own answer to a full table.
  EXPECT_EQ(storage("make ah 9999"), (Answer{2767, EINVAL}));
  EXPECT_EQ(daemon_.json({"devices", "--device", "rxe0"})["devices"][0]["resources"]["ah"]["reserve"], 2767);
  storage.must("free ah 2767");
  EXPECT_EQ(racers[0]("make ah"), refused_after(0));
}

using Reserve = Guest;

TEST_F(Reserve, TheKernelsOwnQpsCountTowardsIt) {
  start(kStorage, R"("devices": [{"device": "rxe0", "capacity": {"qp": 40}, "reserve": {"qp": "25%"}}],)");
  const auto qp = [&] { return daemon_.json({"devices", "--device", "rxe0"})["devices"][0]["resources"]["qp"]; };
  const auto in_the_kernel = [] { return Json::parse(must_run("rdma -j res show rxe0")).at(0)["qp"].get<long>(); };
  Puppet puppet = job("/test/job");
  const long at_first = in_the_kernel();
  EXPECT_EQ(puppet("make qp 99"), refused_after(30 - at_first));
  puppet.must("free qp 99");

  const NvmeOverFabrics client;
  const long with_client = in_the_kernel();
  ASSERT_GE(with_client, at_first + 4);
  ASSERT_TRUE(eventually([&] { return qp()["kernel"] == with_client; })) << qp();
  EXPECT_EQ(puppet("make qp 99"), refused_after(30 - with_client));
  EXPECT_EQ(in_the_kernel(), 30);
  EXPECT_EQ(job("/test/storage")("make qp 10"), done(10));
}

TEST_F(Reserve, HoldsThroughReloads) {
  start("", R"("devices": [{"device": "rxe0", "capacity": {"ah": 50}, "reserve": {"ah": 20}}],)");
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("make ah 99"), refused_after(30));
  // So that a reload takes many turns of the daemon's loop.
  for (int number = 0; number < 200; ++number) cgroup(fmt::format("/test/idle{}", number));
  Subprocess reloads(
      {{"sh", "-c", "for n in 1 2 3 4 5; do $0 set --save '/test/*' qp=$n; done", product_path("bin/rdmactl")},
       daemon_.env(),
       "",
       {},
       {}});
  while (reloads.running()) ASSERT_EQ(puppet("make ah 9"), refused_after(0));
  EXPECT_EQ(reloads.wait(), 0);
}

TEST_F(Reserve, OneSetRescuesAJobAndTheShimsMeterOwnsUpToItsGap) {
  start("", R"("devices": [{"device": "rxe0", "capacity": {"ah": 50}, "reserve": {"ah": 20}}],)");
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("make ah 99"), refused_after(30));
  EXPECT_THAT(daemon_.ctl({"why"}).out,
              AllOf(HasSubstr("reserve"), HasSubstr("rdmactl set /test/job all=max --reserve")));
  const std::string doctor = daemon_.ctl({"doctor"}).out;
  EXPECT_THAT(doctor, HasSubstr("ok      policy   a reserve in"));
  EXPECT_EQ(count_lines(doctor, "reserve") > 1, !has_kernel_meter());
  EXPECT_THAT(doctor, HasSubstr("warning tables   rxe0 has 30 of 50 ah in use (60%), and jobs must leave 20 free"));
  ctl({"set", "/test/job", "all=max", "--reserve"});
  EXPECT_EQ(puppet("make ah 5"), done(5));
  EXPECT_EQ(job("/test/other")("make ah"), refused_after(0));
  ctl({"unset", "/test/job"});
  EXPECT_EQ(puppet("make ah"), refused_after(0));
}

TEST_F(Reserve, SetSaysWhatChangedThatNothingIsFreedAndWhoIsStillInTheWay) {
  start(R"({"cgroup": "/test/*", "limits": {"ah": 580}})",
        R"("devices": [{"device": "rxe0", "capacity": {"ah": 600}, "reserve": {"ah": 30}}],)");
  Puppet hog = job("/test/hog", kBob);
  hog.must("make ah 550");
  Puppet victim = job("/test/victim", kAlice);
  EXPECT_EQ(victim("make ah 99"), refused_after(20));

  const Outcome capped = daemon_.ctl({"set", "/test/hog", "ah=100"});
  EXPECT_THAT(capped.out, AllOf(HasSubstr("/test/hog: ah from 580 to 100 on rxe0, rxe1\n"),
                                HasSubstr("Nothing is freed: /test/hog keeps the 550 ah that it holds on rxe0")));
  EXPECT_EQ(capped.err, "");
  EXPECT_EQ(daemon_.ctl({"set", "/test/hog", "ah=100"}).out, "No limit has changed.\n");

  victim.must("free ah 20");
  const Outcome rescued = daemon_.ctl({"set", "/test/victim", "all=max"});
  EXPECT_THAT(rescued.out, HasSubstr("/test/victim: ah from 580 to max on rxe0, rxe1\n"));
  EXPECT_THAT(rescued.err, HasSubstr("still in the way: 550 by /test/hog of user 1502"));
  for (int restarts = 0; restarts < 2; ++restarts) {
    EXPECT_EQ(victim("make ah 99"), refused_after(20));
    victim.must("free ah 20");
    daemon_.stop();
    daemon_.start();
  }
}

}  // namespace
}  // namespace rdmacg::test
