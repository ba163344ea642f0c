// A limit holds, or someone is told that it does not.
#include <sys/syscall.h>

#include <filesystem>
#include <thread>

#include "base/files.h"
#include "base/text.h"
#include "tests/support/connection.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using NeverSilent = Guest;
using NeverSilentShimOnly = Guest;

TEST_F(NeverSilentShimOnly, AJobIsRefusedInTheMiddleOfALongReport) {
  start(R"({"cgroup": "/test/*", "limits": {"qp": 2}})");
  Puppet last = job("/test/last");
  // Their report is several times what a socket holds.
  must_run("cd /sys/fs/cgroup/test && seq 1000 | xargs mkdir");
  ASSERT_TRUE(eventually([&] {
    return !call(daemon_.runtime_dir(), "Status", {{"cgroup", "/test/1000"}}).contains("error");
  }));

  Connection reader(fmt::format("{}/{}", daemon_.runtime_dir(), kControlSocket), SOCK_STREAM);
  reader.send(std::string(R"({"method": "io.rdmacg.Status"})") + '\0');
  char first = 0;
  ASSERT_EQ(recv(reader.fd(), &first, 1, MSG_PEEK), 1);
  EXPECT_EQ(last("make qp 3"), refused_after(2));
  const Json report = reader.next_message().at("parameters").at("cgroups");
  EXPECT_EQ(report.size(), 1003);
  EXPECT_EQ(report.back().at("devices").at("rxe0").at("qp").at("refused"), 1);
}

TEST_F(NeverSilent, ALimitThatAReloadMovesNeverLapses) {
  const auto rules = [](const char* limited) {
    return fmt::format(R"({{"cgroup": "/test/*", "limits": {{"qp": 9}}}}, {{"cgroup": "{}", "limits": {{"ah": 3}}}})",
                       limited);
  };
  start(rules("/test"));
  Puppet last = job("/test/last");
  // The daemon goes through these between the parent and the job.
  must_run("cd /sys/fs/cgroup/test && seq 300 | xargs mkdir");
  last.must("make ah 3");
  std::jthread insist([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_EQ(last("make ah"), refused_after(0));
  });
  for (const char* limited : {"/test/last", "/test"}) {
    write_policy(rules(limited));
    ctl({"reload"});
  }
}

TEST_F(NeverSilentShimOnly, AShimThatCannotSeeTheDaemonIsNamedWithTheMissingBind) {
  start(R"({"cgroup": "/test/*", "limits": {"qp": 4}})", R"("on_daemon_loss": "deny",)");
  const std::string folder = daemon_.runtime_dir();
  Puppet hidden =
      prepared(metered("/test/job", {"bwrap", "--dev-bind", "/", "/", "--tmpfs", folder, program("puppet")}));
  EXPECT_EQ(hidden("make qp 9"), Answer{9});
  EXPECT_EQ(count_lines(hidden.err(), folder), 1) << hidden.err();

  const Outcome audit = daemon_.ctl({"audit"});
  EXPECT_EQ(audit.status, 1);
  EXPECT_THAT(audit.out, testing::ContainsRegex("unmetered: puppet.* in /test/job .* cannot see " + folder));
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, HasSubstr("bind " + folder));
}

TEST_F(NeverSilent, ARenamedDeviceKeepsItsBudget) {
  SpareDevice device("rxe5");
  start(R"({"cgroup": "/test/*", "limits": {"qp": 4}}, {"cgroup": "/test/*", "device": "new*", "limits": {"mr": 1}})");
  Puppet before = prepared(metered("/test/job", {program("puppet")}), "rxe5");
  before.must("make qp 3");
  device.rename("new0");
  Puppet after = prepared(metered("/test/job", {program("puppet")}), "new0");
  EXPECT_EQ(after("make qp 9"), refused_after(1));
  EXPECT_EQ(our_counts("/test/job", "new0"), kernel_counts("/test/job", "new0"));
  EXPECT_EQ(before("make mr 9"), refused_after(1));

  daemon_.stop(SIGKILL);
  device.rename("rxe5");
  daemon_.start();
  EXPECT_EQ(our_counts("/test/job", "rxe5"), kernel_counts("/test/job", "rxe5"));
  EXPECT_EQ(prepared(metered("/test/job", {program("puppet")}), "rxe5")("make qp"), refused_after(0));
}

TEST_F(NeverSilent, ADeviceThatDoesNotAnswerIsReportedAndAskedAgain) {
  const SpareDevice device("rxe6");
  const std::string node =
      "/dev/infiniband/" +
      std::string(trimmed(must_run("basename $(dirname $(grep -lx rxe6 /sys/class/infiniband_verbs/*/ibdev))")));
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(node); }));
  std::filesystem::rename(node, "/dev/away");
  start(R"({"cgroup": "/test/*", "limits": {"ah": "1%"}})");
  const std::string meanwhile = daemon_.ctl({"doctor"}).out;
  std::filesystem::rename("/dev/away", node);

  EXPECT_THAT(meanwhile, HasSubstr("cannot ask rxe6 for the sizes of its tables"));
  // A shim waits while the daemon asks again. Nothing waits under the kernel meter.
  ASSERT_TRUE(eventually([&] { return !has_kernel_meter() || !contains(daemon_.ctl({"doctor"}).out, "cannot ask"); }));
  EXPECT_EQ(prepared(metered("/test/job", {program("puppet")}), "rxe6")("make ah 999"), refused_after(327));
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, Not(HasSubstr("cannot ask")));
}

TEST_F(NeverSilent, AContextThatWasPassedOnIsCountedAfterItsOpenerAndTheDaemonHaveGone) {
  start(R"({"cgroup": "/test/*", "limits": {"qp": 4}})");
  Puppet opener = job("/test/job");
  opener.must("make qp 4");
  // This process takes the descriptor as one that came over a socket: without the page.
  const Fd process(static_cast<int>(syscall(SYS_pidfd_open, opener.pid(), 0)));
  Fd passed(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), opener("descriptor").count, 0)));
  ASSERT_TRUE(passed);
  ASSERT_EQ(opener.wait(), 0);
  EXPECT_TRUE(holds("/test/job", {1, 6}));

  for (const int signal : {SIGTERM, SIGKILL}) {
    daemon_.stop(signal);
    daemon_.start();
    EXPECT_TRUE(holds("/test/job", {1, 6})) << signal;
    EXPECT_EQ(job("/test/job")("make qp"), refused_after(0));
  }
  passed = Fd();
  EXPECT_TRUE(eventually([&] { return holds("/test/job", {0, 0}); }));
}

TEST_F(NeverSilentShimOnly, WhatIsHeldAboveALoweredPerCpuLimitStillCountsAtTheParent) {
  const auto rules = [](int per_cpu) {
    return fmt::format(R"({{"cgroup": "/test", "limits": {{"ah": 20}}}},
                          {{"cgroup": "/test/large", "limits": {{"ah": {{"per_cpu": {}}}}}}})",
                       per_cpu);
  };
  start(rules(7));
  Puppet large = job("/test/large");
  Puppet neighbour = job("/test/neighbour");
  ASSERT_EQ(large("make ah 99"), refused_after(14));
  write_policy(rules(2));
  ctl({"reload"});
  for (int restart = 0; restart < 2; ++restart) {
    daemon_.stop(SIGKILL);
    daemon_.start();
    EXPECT_EQ(neighbour("make ah 99"), refused_after(6));
    neighbour.must("free ah 99");
  }
}

}  // namespace
}  // namespace rdmacg::test
