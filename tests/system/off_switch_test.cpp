// disable and enable, with every kind of limit in force.
#include "tests/system/kernel.h"

namespace rdmacg::test {
namespace {

enum class DaemonIs { running, dead, stopped };

class OffSwitch : public Guest, public testing::WithParamInterface<DaemonIs> {
 protected:
  OffSwitch() {
    start(R"({"cgroup": "/test/ruled*", "limits": {"qp": 2}},
             {"cgroup": "/test/spinning*", "limits": {"pd": 1}, "terminate_after": 3},
             {"cgroup": "/test/capped", "backstop": {"hca_object": 4}})",
          R"("on_daemon_loss": "deny",
             "devices": [{"device": "rxe0", "capacity": {"ah": 20}, "reserve": {"ah": 15}}],)");
  }
};

TEST_P(OffSwitch, DisableLetsEveryRefusedJobGoOnAndEnableRestoresEveryLimit) {
  Puppet ruled = job("/test/ruled");
  Puppet set = job("/test/set");
  ctl({"set", "/test/set", "mr=1"});
  Puppet capped = job("/test/capped");
  Puppet spinning = shimmed_job("/test/spinning");
  const std::vector<std::tuple<Puppet*, std::string, long>> limits{
      {&ruled, "qp", 2}, {&ruled, "ah", 5}, {&set, "mr", 1}, {&capped, "pd", 2}};
  for (const auto& [puppet, kind, room] : limits) EXPECT_EQ((*puppet)("make " + kind + " 9").count, room) << kind;

  if (GetParam() == DaemonIs::dead) daemon_.stop(SIGKILL);
  if (GetParam() == DaemonIs::stopped) daemon_.signal(SIGSTOP);
  ctl({"disable"});
  for (const auto& [puppet, kind, room] : limits) EXPECT_EQ((*puppet)("make " + kind + " 9"), done(9)) << kind;
  EXPECT_EQ(spinning("churn pd 9"), done(9));
  EXPECT_EQ(shimmed_job("/test/ruled-too")("make qp 9"), done(9));
  if (has_kernel_meter()) {
    EXPECT_TRUE(eventually([] { return attached_gates() == 0; }));
  }

  // It outlasts a restart, and counting has gone on.
  if (GetParam() == DaemonIs::stopped) daemon_.signal(SIGCONT);
  if (GetParam() == DaemonIs::running) daemon_.stop();
  if (GetParam() != DaemonIs::stopped) daemon_.start();
  EXPECT_EQ(ruled("make qp"), done());
  EXPECT_EQ(figure("/test/ruled", "qp"), 12);
  EXPECT_EQ(daemon_.json({"status"})["disabled"], true);
  EXPECT_THAT(daemon_.ctl({"status"}).out, HasSubstr("rdmactl enable"));
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, HasSubstr("rdmactl enable"));
  EXPECT_THAT(daemon_.ctl({"metrics"}).out, HasSubstr("\nrdmacg_disabled 1\n"));

  ctl({"enable"});
  for (const auto& [puppet, kind, room] : limits) EXPECT_EQ((*puppet)("make " + kind).count, 0) << kind;
  spinning.write_line("churn pd 9");
  EXPECT_EQ(spinning.wait(), 128 + SIGKILL);
  EXPECT_THAT(daemon_.ctl({"metrics"}).out, HasSubstr("\nrdmacg_disabled 0\n"));
  daemon_.stop(SIGKILL);
  EXPECT_EQ(ruled("make qp").count, 0);
}

INSTANTIATE_TEST_SUITE_P(Switching, OffSwitch, testing::Values(DaemonIs::running, DaemonIs::dead));
// The command first waits for an answer.
INSTANTIATE_TEST_SUITE_P(SlowSwitching, OffSwitch, testing::Values(DaemonIs::stopped));

using Switching = Guest;

TEST_F(Switching, ItOutlastsTheRuntimeFolderAndIsOnlyForRoot) {
  start(kFiveAhs);
  EXPECT_EQ(daemon_.ctl({"disable"}, kAlice).status, 1);
  EXPECT_EQ(job("/test/job")("make ah 9"), refused_after(5));
  ctl({"disable"});
  daemon_.stop();
  must_run(fmt::format("rm -r {}/*", daemon_.runtime_dir()));
  daemon_.start();
  EXPECT_EQ(daemon_.ctl({"enable"}, kAlice).status, 1);
  EXPECT_EQ(job("/test/job")("make ah 9"), done(9));
  daemon_.stop();
  ctl({"enable"});
  daemon_.start();
  EXPECT_EQ(job("/test/next")("make ah 9"), refused_after(5));
}

}  // namespace
}  // namespace rdmacg::test
