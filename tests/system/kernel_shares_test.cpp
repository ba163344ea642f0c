// No workload can turn the kernel meter off for another, and each object is charged to the cgroup that made it.
#include "bpf/tables.h"
#include "tests/system/kernel.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::Gt;
using testing::Lt;

constexpr const char* kJobLimits = R"({"cgroup": "@slurm-job", "limits": {"qp": 4, "pd": 3}})";

std::string job_path(const std::string& number, const std::string& rest = "") {
  return fmt::format("{}/job_{}{}", kJobs, number, rest);
}

using KernelShare = Kernel;
using KernelSlowShare = Kernel;
using SlowKernelShare = Kernel;

TEST_F(SlowKernelShare, FilesWithNoContextTakeNoRoom) {
  start(kJobLimits);
  Puppet hog = crowd(job_path("1"), kAlice);
  EXPECT_EQ(hog("hold-files - 34000"), done(34000));
  EXPECT_EQ(job(job_path("2"), kBob)("make qp 9"), refused_after(4));
  EXPECT_EQ(hog("hold-contexts - 5"), done(5));
  EXPECT_EQ(described()["meter_overflows"], 0);
}

// RDMACG_TEST_JOBS sets the number of short jobs.
TEST_F(SlowKernelShare, WithNoDaemonEndedJobsAndFullSharesLeaveANeighboursLimitExact) {
  const long jobs = setting("RDMACG_TEST_JOBS", 8500);
  start(kJobLimits);
  daemon_.stop(SIGKILL);
  Puppet scheduler = crowd("/test/scheduler");
  for (long left = jobs; left > 0; left -= 500) {
    const long batch = std::min(left, 500L);
    ASSERT_EQ(scheduler(fmt::format("jobs {} {} 3", cgroup_dir(kJobs), batch)), done(batch)) << jobs - left;
  }
  {
    // It takes cgroups, then reports of their refusals, and then contexts. A second step has no share of its own.
    Puppet hog = owner_of(job_path("100001", "/step_0"), kAlice);
    EXPECT_EQ(hog(fmt::format("hold-cgroups {} 1500 4", cgroup_dir(job_path("100001", "/step_0")))), done(1500));
    EXPECT_EQ(hog("hold-contexts - 40000"), refused_after(bpf::kMaxAccounts / 2 - 1500));
    EXPECT_EQ(crowd(job_path("100001", "/step_1"), kAlice)("hold-contexts - 9"), refused_after(0));

    Puppet neighbour = job(job_path("100002", "/step_0"), kBob);
    EXPECT_EQ(neighbour("make qp 9"), refused_after(4));
    EXPECT_EQ(neighbour("hold-contexts - 500"), done(500));
  }
  remove_cgroup(job_path("100002"));

  daemon_.start();
  const long lost = described()["lost_records"];
  std::cout << jobs << " jobs, " << lost << " without a record\n";
  EXPECT_EQ(described()["meter_overflows"], lost);
  EXPECT_THAT(lost, AllOf(Gt(0), Lt(jobs - bpf::kMaxEnded / 4 * 3)));
  const auto records = [&] { return stored("SELECT count(*) FROM history WHERE job + 0 BETWEEN 1 AND 100000"); };
  EXPECT_TRUE(eventually([&] { return records() == jobs - lost; })) << records() << " and " << lost << " lost";
  EXPECT_THAT(daemon_.ctl({"doctor"}).out,
              AllOf(HasSubstr(fmt::format("the history lacks {} jobs", lost)), Not(HasSubstr("were dropped"))));
  EXPECT_THAT(daemon_.ctl({"history"}).err, HasSubstr(fmt::format("the history lacks {} jobs", lost)));
  EXPECT_EQ(stored("SELECT sum(total) FROM events WHERE job + 0 <= 100000"), jobs / 100);
  EXPECT_EQ(daemon_.json({"history", "--job", "100002"})["history"].at(0)["devices"]["rxe0"]["qp"]["peak"], 4);
  EXPECT_THAT(daemon_.ctl({"why", "--job", "100002"}).out, HasSubstr("4 of 4"));
  EXPECT_EQ(stored("SELECT sum(total) FROM events WHERE job = '100001' AND cause = 'limit'"), 1500);
  EXPECT_EQ(stored("SELECT sum(total) FROM events WHERE job = '100001' AND cause = 'meter_quota'"), 2);
}

TEST_F(KernelShare, ARewriteInOneTaskShutsOutTheWholeJobAndNoOther) {
  start(kJobLimits);
  Subprocess rewriter(metered(job_path("1", "/step_0/task_0"), {program("rewriter"), "1"}, kAlice));
  rewriter.read_line();
  EXPECT_NE(Puppet(metered(job_path("1", "/step_1/task_0"), {program("puppet")}, kAlice))("open rxe0").error, 0);
  EXPECT_EQ(job(job_path("2", "/step_0/task_0"), kAlice)("make qp 9"), refused_after(4));
}

TEST_F(KernelSlowShare, AmongManyContextsADoubtIsClearedBeforeEveryRefusal) {
  start(kFiveAhs);
  Puppet many = crowd("/test/many");
  many.must("hold-contexts - 600");
  Puppet freer = job("/test/job");
  Puppet asker = job("/test/job");
  for (int round = 0; round < 10; ++round) {
    freer.must("make ah 5");
    const DebugSetting skipped = skipped_hooks();
    asker.write_line("make ah");
    ASSERT_EQ(asker.answer(), refused_after(0));
    freer.must("free ah 5");
    ASSERT_EQ(asker("make ah 5"), done(5)) << round;
    asker.must("free ah 5");
  }
}

TEST_F(KernelShare, ACreateWhoseHooksWereSkippedKeepsItsPlace) {
  start(kFiveAhs);
  Puppet first = job("/test/job");
  Puppet second = job("/test/job");
  const DebugSetting skipped = skipped_hooks();
  first.must("make ah 4");
  EXPECT_EQ(second("make ah 9"), refused_after(1));
}

using KernelMove = Kernel;

TEST_F(KernelMove, AnObjectIsChargedToTheCgroupThatMakesIt) {
  start(R"({"cgroup": "/test/job", "limits": {"qp": 4, "mr_mem": "16K"}})");
  std::optional<Puppet> puppet = job("/test/opener");
  puppet->must("make qp 6");
  move_to(cgroup("/test/job"), *puppet);
  EXPECT_EQ((*puppet)("make qp 50"), refused_after(4));
  EXPECT_EQ((*puppet)("make mr 9 8192"), refused_after(2));
  EXPECT_TRUE(holds("/test/job", {0, 6}));
  EXPECT_TRUE(holds("/test/opener", {1, 8}));
  EXPECT_THAT(daemon_.ctl({"why"}).out, HasSubstr("/test/job holds 4 of 4"));

  // A destroy credits whoever paid, wherever it is made.
  puppet->must("free qp 5");
  move_to("/test/opener", *puppet);
  puppet->must("free mr");
  EXPECT_TRUE(holds("/test/job", {0, 1}));
  EXPECT_TRUE(holds("/test/opener", {1, 7}));
  EXPECT_EQ(figure("/test/job", "mr_mem"), 8192);
  EXPECT_EQ(daemon_.ctl({"audit"}).status, 0);

  // With no daemon to recount, the context's end must free the other cgroup's room by itself.
  daemon_.stop();
  puppet.reset();
  EXPECT_EQ(job("/test/job")("make mr 9 8192"), refused_after(2));
  daemon_.start();
  EXPECT_TRUE(holds("/test", {0, 0}));
}

// Each try opens and closes the new cgroup's account on the second context.
TEST_F(KernelMove, ThreadsThatRaceOnTheOpenersContextGetNothingPastTheLimit) {
  start(kFiveAhs);
  Puppet filler = job("/test/job");
  filler.must("make ah 5");
  Puppet mover = job("/test/opener");
  move_to("/test/job", mover);
  for (int round = 0; round < 50; ++round) ASSERT_EQ(mover("race ah 8"), refused_after(0));
}

TEST_F(KernelMove, ACgroupThatHasFreedAllItMadeEndsThoughTheContextGoesOn) {
  start();
  Puppet puppet = job("/test/opener");
  move_to(cgroup("/test/job"), puppet);
  puppet.must("make qp 3");
  puppet.must("free qp 3");
  move_to("/test/opener", puppet);
  remove_cgroup("/test/job");
  EXPECT_EQ(daemon_.json({"history", "/test/job"})["history"].at(0)["devices"]["rxe0"]["qp"]["peak"], 3);
}

TEST_F(Kernel, ADeviceThatTakesAnothersNumberWithNoDaemonGetsNoneOfItsLimits) {
  start(R"({"cgroup": "/test/*", "limits": {"pd": 6}}, {"cgroup": "/test/*", "device": "rxe7", "limits": {"pd": 3}})");
  const auto pds_on = [&](const std::string& device) {
    return prepared(metered("/test/job", {program("puppet")}), device)("make pd 9");
  };
  {
    const SpareDevice first("rxe7");
    ctl({"status"});
    daemon_.stop();
    EXPECT_EQ(pds_on("rxe7"), refused_after(2));
  }
  const SpareDevice second("rxe8");
  EXPECT_EQ(pds_on("rxe8"), refused_after(5));
  daemon_.start();
  EXPECT_EQ(figure("/test/job", "pd", "peak", "rxe7"), 3);
  EXPECT_EQ(figure("/test/job", "pd", "peak", "rxe8"), 6);
}

// Soft-RoCE takes no such range, so it is the kernel's own error that shows that the gate claimed nothing for it.
TEST_F(Kernel, ARangeThatIsNotHostMemoryIsNotRefusedForItsBytes) {
  start(R"({"cgroup": "/test/*", "limits": {"mr_mem": "16K"}})");
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("make reserved-mr 1 1048576"),
            setting("RDMACG_TEST_PEER_MEMORY", 0) != 0 ? done() : (Answer{0, EFAULT}));
  EXPECT_EQ(puppet("make mr 9 8192"), refused_after(2));
  EXPECT_EQ(figure("/test/job", "mr_mem", "peak"), 16384);
}

TEST_F(Kernel, ItEndsAProcessThatSpinsAndCountsEachRefusalOnce) {
  start(R"({"cgroup": "/test/*", "limits": {"ah": 2}, "terminate_after": 4})");
  daemon_.stop();
  Puppet puppet = job("/test/job");
  Puppet sibling = job("/test/job");
  EXPECT_EQ(puppet("create ah 5"), refused_after(2));
  EXPECT_EQ(sibling("create ah 3"), refused_after(0));
  puppet.must("churn pd");
  EXPECT_EQ(puppet("create ah 3"), refused_after(0));
  puppet.write_line("create ah 1000");
  EXPECT_EQ(puppet.wait(), 128 + SIGKILL);
  EXPECT_EQ(sibling("make ah"), done());
  daemon_.start();
  EXPECT_THAT(daemon_.ctl({"why"}).out, HasSubstr("after 4 refusals in a row"));
  EXPECT_EQ(figure("/test/job", "ah", "refused"), 10);
  EXPECT_EQ(stored("SELECT sum(total) FROM events"), 10);
}

}  // namespace
}  // namespace rdmacg::test
