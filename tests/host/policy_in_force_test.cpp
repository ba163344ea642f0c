// Which limits are in force, through bad files, edits and restarts.
#include <filesystem>

#include "base/files.h"
#include "protocol/shim_message.h"
#include "tests/host/fixture.h"

namespace rdmacg::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class PolicyInForce : public HostTest {
 protected:
  PolicyInForce() : HostTest("rxe0") {}

  [[nodiscard]] std::string drop_in(const std::string& name) const {
    return std::filesystem::path(daemon_.policy_path()).replace_extension(".d") / name;
  }
  void ctl(const std::vector<std::string>& args) const {
    const Outcome outcome = daemon_.ctl(args);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }
  void restart(int signal = SIGTERM) {
    daemon_.stop(signal);
    daemon_.start();
  }
  Answer make_pds() { return open_job()("create pd 99"); }
  [[nodiscard]] std::string doctor() const { return daemon_.ctl({"doctor"}).out; }

  // It has a limit of 7.
  void expect_the_saved_file_to_decide() {
    EXPECT_EQ(make_pds(), refused_after(7));
    std::string text = read_value(drop_in("zz-rdmactl.json"));
    write_file(drop_in("zz-rdmactl.json"), text.replace(text.find('7'), 1, "70"));
    ctl({"reload"});
    EXPECT_EQ(make_pds(), refused_after(70));
    ctl({"unset", "/"});
    EXPECT_EQ(make_pds(), done(99));
  }
};

TEST_F(PolicyInForce, ADropInWithNothingInItHoldsNoRules) {
  write_file(drop_in("empty.json"), "");
  write_file(drop_in("commented.json"), "// {\"rules\": []}\n");
  std::filesystem::create_symlink("/dev/null", drop_in("masked.json"));
  start_daemon(R"("pd": 4)");
  EXPECT_EQ(make_pds(), refused_after(4));
  EXPECT_THAT(doctor(), Not(HasSubstr("last good")));
}

TEST_F(PolicyInForce, WithABadFileTheLastGoodPolicyRunsUntilItIsCorrected) {
  start_daemon(R"("pd": 4)");
  write_file(drop_in("site.json"), R"({"rules": [{"cgroup": "/", "limits": {"pd": 6}}]})");
  ctl({"reload"});
  write_file(drop_in("site.json"), R"({"rules": [{"cgroup": "/", "limits": {"pd": 8})");
  // The second time round, the node has been rebooted.
  for (int round = 0; round < 2; ++round) {
    daemon_.stop();
    if (round == 1) std::filesystem::remove_all(daemon_.runtime_dir());
    daemon_.start();
    EXPECT_EQ(make_pds(), refused_after(6));
    EXPECT_THAT(daemon_.log(), HasSubstr("site.json:1:"));
    EXPECT_THAT(doctor(), HasSubstr("rdmacgd runs the last good policy"));
    EXPECT_EQ(daemon_.ctl({"doctor"}).status, 1);
  }
  write_file(drop_in("site.json"), R"({"rules": [{"cgroup": "/", "limits": {"pd": 8}}]})");
  ctl({"reload"});
  EXPECT_EQ(make_pds(), refused_after(8));
  EXPECT_THAT(doctor(), Not(HasSubstr("last good")));
}

TEST_F(PolicyInForce, AMainFileThatIsCutToNothingLiftsNoLimit) {
  start_daemon(R"("pd": 4)");
  daemon_.write_policy("");
  EXPECT_THAT(daemon_.ctl({"reload"}).err, HasSubstr("policy.json:1:1: the file is empty"));
  restart();
  EXPECT_EQ(make_pds(), refused_after(4));
}

TEST_F(PolicyInForce, WithABadFileAndNoEarlierPolicyTheDaemonSaysWhyItStops) {
  daemon_.write_policy("{");
  EXPECT_THROW(daemon_.start(), std::runtime_error);
  EXPECT_THAT(daemon_.log(), HasSubstr("policy.json:1:"));
}

TEST_F(PolicyInForce, CheckReloadAndDoctorNameADropInThatIsNotRead) {
  for (const char* name : {"site.conf", "old.json.off"}) write_file(drop_in(name), "{}");
  start_daemon();
  for (const std::string& said :
       {daemon_.ctl({"check", daemon_.policy_path()}).err, daemon_.ctl({"reload"}).err, doctor()}) {
    EXPECT_THAT(said, testing::AllOf(HasSubstr("site.conf is not read"), Not(HasSubstr("old.json"))));
  }
}

TEST_F(PolicyInForce, DoctorSaysWhenTheFilesDifferFromIt) {
  write_file(drop_in("site.json"), R"({"rules": [{"cgroup": "/", "limits": {"pd": 6}}]})");
  start_daemon();
  EXPECT_THAT(doctor(), Not(HasSubstr("differ")));
  std::filesystem::remove(drop_in("site.json"));
  EXPECT_THAT(doctor(), HasSubstr("the files differ from the policy in force"));
  ctl({"reload"});
  EXPECT_THAT(doctor(), Not(HasSubstr("differ")));
  ctl({"set", "--save", "/", "pd=3"});
  ctl({"set", "/", "qp=3"});
  EXPECT_THAT(doctor(), Not(HasSubstr("differ")));
}

TEST_F(PolicyInForce, WhatSetMadeCanBeUnsetAfterARestart) {
  start_daemon();
  for (const int signal : {SIGTERM, SIGKILL}) {
    ctl({"set", "/", "pd=4"});
    restart(signal);
    EXPECT_EQ(make_pds(), refused_after(4));
    ctl({"unset", "/"});
    EXPECT_EQ(make_pds(), done(99));
    restart(signal);
    EXPECT_EQ(make_pds(), done(99));
  }
}

TEST_F(PolicyInForce, ASavedLimitIsOnlyInItsFile) {
  start_daemon();
  ctl({"set", "--save", "/", "pd=7"});
  restart();
  expect_the_saved_file_to_decide();
}

// Release 0.1.0 kept a second copy with the group.
TEST_F(PolicyInForce, TheFirstStateLogsCopyOfASavedLimitIsDropped) {
  write_file(drop_in("zz-rdmactl.json"), R"({"version": 1, "rules": [{"cgroup": "/", "limits": {"pd": 7}}]})");
  write_first_state_log(R"(
{"backstop":{},"direct":false,"entitled":{},"gone":false,"group":0,"job":"","name":"","parent":0,"root_only":true,"run":false,"set":[{"device":"*","limits":["pd=7"],"source":"rdmactl set"}],"started":"","tallies":{},"users":[]}
)");
  start_daemon();
  EXPECT_THAT(daemon_.log(), Not(HasSubstr("damaged")));
  expect_the_saved_file_to_decide();
}

TEST_F(PolicyInForce, ASavedLimitTakesOverFromAnUnsavedOneOnItsOwnDevices) {
  start_daemon();
  ctl({"set", "/", "pd=4", "cq=2"});
  ctl({"set", "--save", "/", "--device", "rxe*", "pd=7"});
  EXPECT_EQ(make_pds(), refused_after(7));
  EXPECT_EQ(usage("cq", "limit"), 2);
  EXPECT_EQ(daemon_.usage("/", "mlx5_0", "pd")["limit"], 4);
}

TEST_F(PolicyInForce, ASavedLimitIsOnlyObservedWhileThePolicyIsAndSetSaysSo) {
  write_file(drop_in("observe.json"), R"({"mode": "observe"})");
  start_daemon();
  EXPECT_THAT(daemon_.ctl({"set", "--save", "/", "pd=7"}).err, HasSubstr("saved but not enforced"));
  EXPECT_EQ(make_pds(), done(99));
}

TEST_F(PolicyInForce, APolicyThatOnlyObservesRefusesNothingWhileTheDaemonIsAway) {
  for (const char* policy :
       {R"({"mode": "observe", "on_daemon_loss": "deny", "rules": [{"cgroup": "/", "limits": {"pd": 1}}]})",
        R"({"on_daemon_loss": "deny", "rules": [{"cgroup": "/", "mode": "observe", "limits": {"pd": 1}}]})"}) {
    daemon_.write_policy(policy);
    daemon_.start();
    daemon_.stop();
    // With these, the job would first wait for the daemon to come back.
    for (const char* name : {kShimSocket, kHeartbeatFile}) std::filesystem::remove(daemon_.runtime_dir() + "/" + name);
    Puppet job = start_job();
    ASSERT_EQ(job("open rxe0"), done()) << policy;
    EXPECT_EQ(job("create pd 9"), done(9)) << policy;
  }
}

}  // namespace
}  // namespace rdmacg::test
