// The history is true of what happened while no daemon ran, and of a daemon that was killed.
#include "base/clock.h"
#include "loader/pins.h"
#include "tests/system/kernel.h"

namespace rdmacg::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Ge;
using testing::Le;
using testing::SizeIs;

constexpr const char* kThreePds = R"({"cgroup": "@slurm-job", "limits": {"pd": 3}})";

class KernelRecord : public Kernel {
 protected:
  [[nodiscard]] Json record_of(const std::string& path) const {
    const Json history = daemon_.json({"history", path, "--timeline"}).at("history");
    EXPECT_THAT(history, SizeIs(1));
    return history.at(0);
  }

  // With the daemon's own memory out of the way.
  void expect_each_once(long jobs) {
    EXPECT_TRUE(eventually([&] { return stored("SELECT count(*) FROM history") >= jobs; }));
    EXPECT_EQ(daemon_.stop(), 0);
    EXPECT_EQ(stored("SELECT count(*) FROM history"), jobs);
    EXPECT_EQ(stored("SELECT count(DISTINCT job) FROM history"), jobs)
        << "it lacks job "
        << stored("SELECT coalesce(min(job), 0) FROM events WHERE job NOT IN (SELECT job FROM history)");
    EXPECT_EQ(stored("SELECT count(DISTINCT job) FROM events"), jobs);
    EXPECT_EQ(stored("SELECT sum(total) FROM events"), jobs);
  }
};

using KernelSlowRecord = KernelRecord;
using SlowKernelRecord = KernelRecord;

TEST_F(KernelSlowRecord, ADaemonThatIsKilledAgainAndAgainLosesAndRepeatsNothing) {
  start(kThreePds);
  Puppet scheduler = crowd("/test/scheduler");
  const auto run_jobs = [&](int count) {
    ASSERT_EQ(scheduler(fmt::format("refused-jobs {} {} 3", cgroup_dir(cgroup(kJobs)), count)), done(count));
  };
  run_jobs(50);
  daemon_.stop(SIGKILL);
  run_jobs(300);
  for (const unsigned milliseconds : {0, 100, 300, 600}) {
    daemon_.start();
    usleep(1000 * milliseconds);
    daemon_.stop(SIGKILL);
  }
  daemon_.start();
  expect_each_once(350);
}

TEST_F(KernelRecord, WhatAFailingDiskCouldNotTakeOutlastsTheDaemon) {
  start(kThreePds);
  ctl({"history", "--json"});
  {
    SqlSession lock(daemon_.state_dir() + "/history.db");
    lock("BEGIN IMMEDIATE");
    crowd("/test/scheduler").must(fmt::format("refused-jobs {} 5 3", cgroup_dir(cgroup(kJobs))));
    EXPECT_TRUE(eventually([&] { return daemon_.json({"history"})["history"].size() == 5; }));
    daemon_.stop(SIGKILL);
  }
  daemon_.start();
  expect_each_once(5);
}

TEST_F(KernelRecord, RepeatsAreCountedOnceAcrossKills) {
  start(kFiveAhs);
  Puppet puppet = job("/test/job");
  puppet.must("make ah 5");
  for (int round = 0; round < 4; ++round) {
    puppet("create ah 100");
    if (round % 2 == 0) ctl({"events"});
    puppet("create ah 10");
    daemon_.stop(SIGKILL);
    puppet("create ah 1");
    daemon_.start();
  }
  ctl({"events"});
  daemon_.stop();
  EXPECT_EQ(stored("SELECT sum(total) FROM events"), 444);
}

TEST_F(SlowKernelRecord, ThousandsOfRefusedJobsAreNeverMerged) {
  start(kThreePds);
  daemon_.stop();
  ASSERT_EQ(crowd("/test/scheduler")(fmt::format("refused-jobs {} 1300 3", cgroup_dir(cgroup(kJobs)))), done(1300));
  daemon_.start();
  expect_each_once(1300);
}

TEST_F(KernelRecord, AJobThatNoDaemonSawHasItsOwnEndLimitsRuleAndUse) {
  start(R"({"cgroup": "/test", "limits": {"qp": 45}},
           {"cgroup": "/test/*", "limits": {"qp": 40}})");
  daemon_.stop();
  const WallTime before = wall_time();
  std::optional<Puppet> puppet = job("/test/job");
  EXPECT_EQ((*puppet)("make qp 99"), refused_after(40));
  usleep(2'000'000);
  puppet.reset();
  const WallTime closed = wall_time();
  remove_cgroup("/test/job");
  const WallTime removed = wall_time();
  write_policy(R"({"cgroup": "/test", "limits": {"qp": 7}}, {"cgroup": "/test/*", "limits": {"qp": 500}})");
  daemon_.start();

  const Json record = record_of("/test/job");
  EXPECT_THAT(parse_time(record["ended"]).value(), AllOf(Ge(closed - 100ms), Le(removed + 100ms)));
  const Json& qp = record["devices"]["rxe0"]["qp"];
  EXPECT_EQ(against_limits(qp), (Json{{"peak", 40}, {"limit", 40}, {"effective_limit", 40}, {"refused", 1}}));
  EXPECT_THAT(qp["held_seconds"].get<long>(), AllOf(Ge(80), Le(40 * (closed - before) / 1s)));
  EXPECT_THAT(record["timeline"]["rxe0"]["qp"].dump(), HasSubstr(",40]"));
  EXPECT_EQ(daemon_.json({"events"})["events"].at(0)["rule"], daemon_.policy_path() + ":3");
}

TEST_F(KernelRecord, AShortJobThatStartsQuietlyHasItsUseAndATimeline) {
  start();
  std::optional<Puppet> puppet = job("/test/job");
  usleep(1'500'000);
  const WallTime before = wall_time();
  puppet->must("make qp 40");
  usleep(1'500'000);
  puppet.reset();
  const WallTime closed = wall_time();
  remove_cgroup("/test/job");
  const Json record = record_of("/test/job");
  EXPECT_THAT(record["devices"]["rxe0"]["qp"]["held_seconds"].get<long>(),
              AllOf(Ge(60), Le(40 * (closed - before) / 1s + 1)));
  EXPECT_THAT(record["timeline"]["rxe0"]["qp"].dump(), HasSubstr(",40]"));
}

TEST_F(KernelRecord, AStepThatEndsBeforeItsJobCountsOnceInItsHours) {
  start();
  const std::string path = std::string(kJobs) + "/job_1";
  const WallTime before = wall_time();
  std::optional<Puppet> puppet = job(path + "/step_0");
  puppet->must("make ah 100");
  ASSERT_TRUE(eventually([&] {
    return contains(to_text(call(daemon_.runtime_dir(), "Status", {{"job", "1"}, {"timeline", true}})), ",100]");
  }));
  usleep(3'000'000);
  puppet.reset();
  const WallTime closed = wall_time();
  remove_cgroup(path + "/step_0");
  ASSERT_TRUE(eventually([&] { return daemon_.usage(path + "/step_0", "rxe0", "ah").is_null(); }));
  usleep(1'000'000);  // for the meter to free the step's counter
  remove_cgroup(path);
  EXPECT_THAT(record_of(path)["devices"]["rxe0"]["ah"]["held_seconds"].get<long>(),
              AllOf(Ge(300), Le(100 * (closed - before) / 1s + 1)));
}

class KernelChange : public KernelRecord, public testing::WithParamInterface<const char*> {};

TEST_P(KernelChange, OfMeterWithNoDaemonKeepsPeaksAndCountsNothingTwice) {
  start(kFiveAhs);
  daemon_.stop(SIGKILL);
  EXPECT_EQ(job("/test/ended")("make ah 9"), refused_after(5));
  remove_cgroup("/test/ended");
  std::optional<Puppet> running = shimmed_job("/test/job");
  running->must("churn ah 10");
  running->must("make ah 4");
  running->must("free ah 1");
  if (GetParam() == std::string("kernel")) {
    must_run(product_path("sbin/rdmacgd") + " --unload-meter");
    EXPECT_THAT(list_folder(loader::kPinFolder), testing::IsEmpty());
  }
  daemon_.write_policy(fmt::format(R"({{"meter": "{}", "rules": [{}]}})", GetParam(), kFiveAhs));
  daemon_.start();
  EXPECT_TRUE(holds("/test/job", {1, 5}));
  running->must("churn ah 2");
  running.reset();
  remove_cgroup("/test/job");
  const Json ah = record_of("/test/job")["devices"]["rxe0"]["ah"];
  EXPECT_EQ(ah["created"], 16);
  EXPECT_EQ(ah["peak"], 4);
  EXPECT_EQ(against_limits(record_of("/test/ended")["devices"]["rxe0"]["ah"]),
            (Json{{"peak", 5}, {"limit", 5}, {"effective_limit", 5}, {"refused", 1}}));
  EXPECT_THAT(daemon_.ctl({"why"}).out, HasSubstr("/test/ended holds 5 of 5"));
}

INSTANTIATE_TEST_SUITE_P(KernelLoadingSlow, KernelChange, testing::Values("kernel", "shim"),
                         [](const auto& test) { return std::string(test.param); });

// Its tables have another format, so both meters enforce until the new one knows every context.
TEST_F(SlowKernelRecord, AnUpgradeFromTheLastReleaseAdmitsNothingExtraAndKeepsPeaks) {
  ASSERT_EQ(access(RELEASED_DAEMON, X_OK), 0) << "run scripts/build-released";
  must_run(product_path("sbin/rdmacgd") + " --unload-meter");
  write_policy(R"({"cgroup": "/test/*", "limits": {"ah": 20}})");
  std::optional<Subprocess> older(Spawn{{RELEASED_DAEMON, "--policy", daemon_.policy_path(), "--runtime-dir",
                                         daemon_.runtime_dir(), "--state-dir", daemon_.state_dir()}});
  ASSERT_TRUE(eventually([&] { return contains(older->err(), "kernel meter"); })) << older->err();
  Puppet quiet = job("/test/quiet");
  EXPECT_EQ(quiet("make ah 99"), refused_after(20));
  quiet.must("free ah 15");
  std::vector<Puppet> racers;
  racers.reserve(2);
  for (int i = 0; i < 2; ++i) racers.push_back(job("/test/race"));
  EXPECT_EQ(race_until_refused(racers, "make ah 99"), 20);
  older->signal(SIGTERM);
  EXPECT_EQ(older->wait(), 0);
  EXPECT_EQ(job("/test/unseen")("make ah 99"), refused_after(20));
  remove_cgroup("/test/unseen");

  Subprocess newer({{product_path("sbin/rdmacgd"), "--policy", daemon_.policy_path(), "--runtime-dir",
                     daemon_.runtime_dir(), "--state-dir", daemon_.state_dir()}});
  long refusals = 2;
  for (int after = 3; after > 0; after -= access("/sys/fs/bpf/rdmacg/tables-2", F_OK) != 0 ? 1 : 0) {
    ASSERT_TRUE(newer.running()) << newer.err();
    for (Puppet& racer : racers) racer.write_line("create ah 50");
    for (Puppet& racer : racers) ASSERT_EQ(racer.answer(), refused_after(0));
    ASSERT_EQ(quiet("churn ah 10"), done(10));
    refusals += 100;
  }
  EXPECT_TRUE(holds("/test/race", {2, 24}));
  EXPECT_EQ(figure("/test/race", "ah", "refused"), refusals);
  EXPECT_EQ(figure("/test/quiet", "ah", "peak"), 20);
  EXPECT_EQ(figure("/test/quiet", "ah", "refused"), 1);
  EXPECT_EQ(record_of("/test/unseen")["devices"]["rxe0"]["ah"]["peak"], 20);
  EXPECT_THAT(daemon_.ctl({"why", "/test/unseen"}).out, HasSubstr("20 of 20"));
  EXPECT_EQ(quiet("make ah 99"), refused_after(15));
}

}  // namespace
}  // namespace rdmacg::test
