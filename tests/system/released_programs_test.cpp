// The shim, rdmactl and daemon of release 0.1.0, mixed with today's as they are during and after an upgrade.
#include "base/files.h"
#include "tests/system/guest.h"
#include "tests/system/released_json.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::IsEmpty;

constexpr const char* kFourQps = R"({"cgroup": "/test/*", "limits": {"qp": 4}})";

class ReleasedShim : public Guest {
 protected:
  ReleasedShim() { daemon_.use({.shim = Build::released}); }
};

TEST_F(ReleasedShim, IsCountedAndLimitedForEachKind) {
  start(R"({"cgroup": "/test/*", "limits": {"pd": 3, "cq": 3, "qp": 2, "mr": 2, "fmr": 2, "ah": 200, "srq": 2}})");
  Puppet puppet = job("/test/job", kAlice);
  for (const std::string kind : {"pd", "cq", "qp", "mr", "fmr", "srq"})
    EXPECT_EQ(puppet("make " + kind + " 9"), refused_after(2)) << kind;
  EXPECT_EQ(puppet("make ah 999"), refused_after(200));
  EXPECT_THAT(puppet.err(), HasSubstr("refused qp on rxe0: /test/job holds 2 of 2"));
  EXPECT_TRUE(holds("/test/job", {1, 214}));
  EXPECT_EQ(puppet.wait(), 0);
  EXPECT_TRUE(holds("/test/job", {0, 0}));
}

TEST_F(ReleasedShim, SharesOneLimitWithTodays) {
  start(R"({"cgroup": "/test", "limits": {"ah": 100}})");
  Puppet released = job("/test/released");
  daemon_.use({});
  Puppet today = job("/test/today");
  EXPECT_EQ(released("make ah 30"), Answer{30});
  EXPECT_EQ(today("make ah 999"), refused_after(70));
  EXPECT_EQ(today("free ah 10"), Answer{10});
  EXPECT_EQ(released("make ah 999"), refused_after(10));
  EXPECT_TRUE(holds("/test", {2, 104}));
}

TEST_F(ReleasedShim, ReportsFailuresAndEndsAProcessThatSpins) {
  start(R"({"cgroup": "/test/*", "limits": {"pd": 1}, "terminate_after": 3})");
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("make bad_cq"), (Answer{0, EINVAL}));
  puppet.write_line("churn pd 9");
  EXPECT_EQ(puppet.wait(), 128 + SIGKILL);
  const Json events = daemon_.json({"events"}).at("events");
  std::vector<std::string> causes;
  for (const Json& event : events) causes.push_back(event.at("cause"));
  EXPECT_THAT(causes, testing::ElementsAre("error", "limit", "terminated"));
}

TEST_F(ReleasedShim, ObeysDenyWhileTodaysDaemonIsAway) {
  start(kFourQps, R"("on_daemon_loss": "deny",)");
  Puppet puppet = job("/test/job");
  daemon_.stop(SIGKILL);
  const Answer meanwhile = puppet("make qp 9");
  EXPECT_LE(meanwhile.count, 4);
  EXPECT_EQ(meanwhile.error, ENOMEM);
  daemon_.start();
  EXPECT_TRUE(holds("/test/job", {1, 2 + meanwhile.count}));
}

// Scripts call the released rdmactl about a job that holds four QPs and was refused a fifth.
class ReleasedRdmactl : public Guest {
 protected:
  void SetUp() override {
    daemon_.use({.shim = Build::released, .rdmactl = Build::released});
    start(R"({"cgroup": "@slurm-job", "limits": {"qp": 4}})");
    puppet_.emplace(job(kJob, kAlice));
    ASSERT_EQ((*puppet_)("make qp 9"), refused_after(4));
  }

  [[nodiscard]] std::string prints(const std::vector<std::string>& args, std::optional<uid_t> uid = {}) const {
    const Outcome outcome = daemon_.ctl(args, uid);
    EXPECT_EQ(outcome.status, 0) << args.front() << ": " << outcome.out << outcome.err;
    return outcome.out;
  }

  static constexpr const char* kJob = "/test/slurmstepd.scope/job_7";
  std::optional<Puppet> puppet_;
};

TEST_F(ReleasedRdmactl, ShowsALiveJob) {
  EXPECT_THAT(prints({"--version"}), HasSubstr("0.1.0"));
  EXPECT_THAT(prints({"status"}, kAlice), ContainsRegex("qp +4 +4 +4 +1"));
  EXPECT_THAT(prints({"status", "--job", "7", "--peaks"}), HasSubstr("qp 4 of 4 (1 refused)"));
  EXPECT_THAT(prints({"ps"}), AllOf(HasSubstr(std::to_string(puppet_->pid())), HasSubstr("qp=4")));
  EXPECT_THAT(prints({"top"}), ContainsRegex("qp +4 +4 +100%"));
  EXPECT_THAT(prints({"metrics"}), ContainsRegex("rdmacg_usage.*job_7.*resource=\"qp\". 4\n"));
  // The released rdmactl cannot read a file that chooses a meter.
  must_run("rm " + daemon_.shim_choice_path());
  EXPECT_THAT(prints({"doctor"}), HasSubstr("rxe0, rxe1"));
  EXPECT_EQ(prints({"__complete", "jobs"}), "7\n");

  const Puppet unmetered = prepared({.argv = {program("puppet")}, .cgroup_dir = cgroup_dir(cgroup("/test/other"))});
  const Json audit = daemon_.json({"audit"});
  EXPECT_EQ(audit.at("unmetered").at(0).at("pid"), unmetered.pid());
  EXPECT_THAT(daemon_.ctl({"audit"}).out, HasSubstr("/test/other"));
}

TEST_F(ReleasedRdmactl, ChangesLimits) {
  ctl({"set", "--job", "7", "qp=5"});
  EXPECT_EQ((*puppet_)("make qp 9"), refused_after(1));
  EXPECT_THAT(prints({"set", "--save", kJob, "--device", "rxe0", "qp=7"}), HasSubstr("zz-rdmactl.json"));
  EXPECT_EQ((*puppet_)("make qp 9"), refused_after(2));
  // The released rdmactl cannot read a file that chooses a meter.
  must_run(fmt::format("mv {0} {0}.off", daemon_.shim_choice_path()));
  EXPECT_EQ(daemon_.json({"check", daemon_.policy_path()}).at("policy").at("rules").size(), 2);
  must_run(fmt::format("mv {0}.off {0}", daemon_.shim_choice_path()));
  ctl({"unset", kJob});
  EXPECT_EQ(figure(kJob, "qp", "limit"), 4);
  write_policy(R"({"cgroup": "@slurm-job", "limits": {"qp": 8}})");
  ctl({"reload"});
  EXPECT_EQ((*puppet_)("make qp 9"), refused_after(1));

  const Outcome declined = daemon_.ctl({"set", kJob, "qp=max"}, kAlice);
  EXPECT_EQ(declined.status, 1);
  EXPECT_THAT(declined.err, HasSubstr("root"));
}

TEST_F(ReleasedRdmactl, ExplainsAJobThatHasEnded) {
  Subprocess follower({.argv = {released_path("bin/rdmactl"), "events", "--follow", "--json"}, .env = daemon_.env()});
  EXPECT_EQ(Json::parse(follower.read_line()).at("cause"), "limit");
  EXPECT_EQ((*puppet_)("make bad_cq"), (Answer{0, EINVAL}));
  EXPECT_EQ(Json::parse(follower.read_line()).at("cause"), "error");
  EXPECT_EQ(puppet_->wait(), 0);
  remove_cgroup(kJob);

  EXPECT_THAT(
      prints({"why", "--job", "7"}, kAlice),
      AllOf(HasSubstr("may hold 4 queue pairs"), HasSubstr(daemon_.policy_path() + ":2"), HasSubstr("errno 22")));
  EXPECT_THAT(prints({"events"}), HasSubstr("job_7 holds 4 of 4"));
  EXPECT_THAT(prints({"history", "--job", "7"}), HasSubstr("qp 4 of 4 (1 refused)"));
  const Json rule = Json::parse(prints({"suggest", "--headroom", "50"}), nullptr, true, true).at("rules").at(0);
  EXPECT_EQ(rule.at("cgroup"), "@slurm-job");
  EXPECT_EQ(rule.at("limits").at("qp"), 6);
}

TEST_F(ReleasedRdmactl, RunsACommandUnderALimitAndReports) {
  Puppet puppet =
      prepared({.argv = {released_path("bin/rdmactl"), "run", "--limit", "ah=3", "--report", program("puppet")},
                .env = daemon_.env(),
                .cgroup_dir = cgroup_dir(cgroup("/test/shell"))});
  EXPECT_EQ(puppet("make ah 9"), refused_after(3));
  EXPECT_EQ(puppet.wait(), 0);
  EXPECT_THAT(puppet.err(), HasSubstr("ah 3 of 3 (1 refused)"));
}

class Takeover : public Guest {
 protected:
  Takeover() { daemon_.use(kAllReleased); }

  void upgrade(int signal = SIGTERM) {
    daemon_.stop(signal);
    daemon_.use({});
    daemon_.start();
  }
};

class TakeoverAfter : public Takeover, public testing::WithParamInterface<int> {};

TEST_P(TakeoverAfter, AJobKeepsItsCountsLimitsPeaksAndEvents) {
  start(kFourQps);
  Puppet puppet = job("/test/job", kAlice);
  Puppet run = prepared({.argv = {released_path("bin/rdmactl"), "run", "--limit", "srq=2", program("puppet")},
                         .env = daemon_.env(),
                         .cgroup_dir = cgroup_dir("/test/job"),
                         .uid = kAlice});
  ctl({"set", "/test/job", "ah=10"});
  EXPECT_EQ(puppet("make qp 9"), refused_after(4));
  puppet.must("free qp");
  puppet.must("make ah 6");
  run.must("make srq");
  std::map<std::string, Json> before;
  for (const char* command : {"status", "ps", "events"}) before[command] = daemon_.json({command});

  upgrade(GetParam());
  for (const auto& [command, answer] : before)
    EXPECT_THAT(lost_from(answer, daemon_.json({command})), IsEmpty()) << command;
  EXPECT_TRUE(holds("/test/job", {2, 14}));
  EXPECT_EQ(puppet("make qp 9"), refused_after(1));
  EXPECT_EQ(puppet("make ah 9"), refused_after(4));
  EXPECT_EQ(run("make srq 9"), refused_after(1));

  EXPECT_EQ(puppet.wait(), 0);
  EXPECT_EQ(run.wait(), 0);
  EXPECT_TRUE(holds("/test/job", {0, 0}));
  remove_cgroup("/test/job");
  const Json record = daemon_.json({"history", "/test/job"}).at("history").at(0);
  EXPECT_EQ(record.at("started"), before["status"].at("cgroups").at(2).at("started"));
  EXPECT_THAT(lost_from({{"peak", 4}, {"refused", 2}}, record.at("devices").at("rxe0").at("qp")), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Released, TakeoverAfter, testing::Values(SIGTERM, SIGKILL),
                         [](const auto& test) { return test.param == SIGTERM ? "Stop" : "Kill"; });

TEST_F(Takeover, ABackstopThatTheReleaseWroteLeavesRdmaMaxAndStillBinds) {
  start(R"({"cgroup": "/test/job", "device": "rxe0", "backstop": {"hca_object": 50}})");
  Puppet puppet = job("/test/job");
  const std::string file = cgroup_dir("/test/job/rdma.max");
  ASSERT_THAT(read_value(file), HasSubstr("hca_object=50"));
  upgrade();
  EXPECT_THAT(read_value(file), Not(HasSubstr("hca_object=50")));
  EXPECT_EQ(puppet("make ah 99"), refused_after(48));
}

// A package upgrade replaces the shim before it restarts the daemon.
TEST_F(Takeover, AJobThatStartsWithTodaysShimUnderTheReleasedDaemonIsLimited) {
  start(kFourQps);
  daemon_.use({});
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("make qp 9"), refused_after(4));
  puppet.must("free qp");
  upgrade();
  EXPECT_EQ(puppet("make qp 9"), refused_after(1));
  EXPECT_TRUE(holds("/test/job", {1, 6}));
}

}  // namespace
}  // namespace rdmacg::test
