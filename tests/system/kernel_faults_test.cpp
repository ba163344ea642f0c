// Whatever happens to the kernel meter, an honest job is not refused and a dishonest one gains next to nothing.
#include "bpf/tables.h"
#include "tests/system/kernel.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;

constexpr const char* kSmallLimits = R"({"cgroup": "/test/*", "limits": {"ah": 5, "mr_mem": "16K", "hca_handle": 2}})";

using KernelFault = Kernel;
using KernelSlowFault = Kernel;

TEST_F(KernelFault, SkippedHooksRefuseNobodyWronglyEvenWithNoDaemon) {
  start(kSmallLimits);
  Puppet puppet = job("/test/job");
  std::optional<Puppet> sibling = job("/test/job");
  puppet.must("make ah 2");
  puppet.must("make mr 4 4096");
  sibling->must("make ah 3");
  daemon_.stop();
  {
    const DebugSetting skipped = skipped_hooks();
    puppet.must("free ah 2");
    puppet.must("free mr 4");
    puppet.must("make ah");
    sibling.reset();
  }
  EXPECT_EQ(puppet("make ah 9"), refused_after(4));
  EXPECT_EQ(puppet("make mr 9 4096"), refused_after(4));
  EXPECT_EQ(puppet("make hca_handle 9"), refused_after(1));
  daemon_.start();
  EXPECT_TRUE(holds("/test/job", {2, 11}));
}

TEST_F(KernelFault, WhatWasSkippedWithNoGatesIsRecountedBeforeALimitBinds) {
  start();
  Puppet puppet = job("/test/job");
  puppet.must("make ah 5");
  {
    const DebugSetting skipped = skipped_hooks();
    puppet.must("free ah 5");
    puppet.must("make qp 2");
  }
  ctl({"set", "/test/job", "ah=5", "qp=3"});
  EXPECT_EQ(puppet("make ah 9"), refused_after(5));
  EXPECT_EQ(puppet("make qp 9"), refused_after(1));
}

TEST_F(KernelSlowFault, GatesThatComeAndGoUnderChurnRefuseNobody) {
  start();
  std::vector<Puppet> puppets;
  puppets.reserve(4);
  for (int i = 0; i < 4; ++i) puppets.push_back(job("/test/job"));
  for (int round = 0; round < 6; ++round) {
    for (Puppet& puppet : puppets) puppet.write_line("churn ah 1000");
    ctl(round % 2 == 0 ? std::vector<std::string>{"set", "/test/job", "ah=4"}
                       : std::vector<std::string>{"unset", "/test/job"});
    for (Puppet& puppet : puppets) EXPECT_EQ(puppet.answer(), done(1000)) << round;
  }
  EXPECT_THAT(daemon_.json({"events"})["events"], testing::IsEmpty());
}

TEST_F(KernelFault, ALimitThatIsLoweredUnderChurnShutsNobodyOut) {
  start(kSmallLimits);
  Puppet puppet = job("/test/job");
  for (int round = 0; round < 4; ++round) {
    puppet.write_line("churn-in-threads - 500");
    ctl({"set", "/test/job", round % 2 == 0 ? "hca_object=0" : "hca_object=4"});
    puppet.answer();
  }
  ctl({"unset", "/test/job"});
  EXPECT_EQ(puppet("make ah 9"), refused_after(5));
  EXPECT_THAT(daemon_.json({"events"}).dump(), Not(HasSubstr("shut_out")));
}

// Each refusal looks for calls that have ended unseen, among those that its neighbour begins and ends meanwhile.
TEST_F(KernelFault, AProcessThatSpinsAtOneLimitTakesNoRoomFromAnother) {
  start(kSmallLimits);
  Puppet spinner = job("/test/job");
  Puppet neighbour = job("/test/job");
  spinner.must("make ah 5");
  spinner.write_line("create ah 100000000");
  EXPECT_EQ(neighbour("churn mr 10000"), done(10000));
  spinner.signal(SIGSTOP);
  EXPECT_EQ(neighbour("make mr 9 4096"), refused_after(4));
}

// Their calls have the same place in the meter's array.
TEST_F(KernelFault, RacersWithCollidingIdsGetExactlyTheLimit) {
  start(R"({"cgroup": "/test", "limits": {"qp": 60}})");
  std::vector<Puppet> puppets;
  for (int number = 1; number <= 4; ++number) {
    const Spawn spawn = metered("/test/job", {program("puppet")});
    const pid_t wanted = 20'000 + number * bpf::kNearCalls;
    std::optional<Puppet> puppet;
    ASSERT_TRUE(eventually([&] {
      puppet.reset();
      return write_value("/proc/sys/kernel/ns_last_pid", std::to_string(wanted - 1)) &&
             puppet.emplace(spawn).pid() == wanted;
    }));
    puppet->must("open rxe0");
    puppet->must("prepare");
    puppets.push_back(std::move(*puppet));
  }
  for (Puppet& puppet : puppets) puppet.write_line("churn qp 300");
  for (Puppet& puppet : puppets) EXPECT_EQ(puppet.answer(), done(300));
  long total = 0;
  for (Puppet& puppet : puppets) puppet.write_line("make qp 99");
  for (Puppet& puppet : puppets) total += puppet.answer().count;
  EXPECT_EQ(total, 60);
  EXPECT_TRUE(holds("/test", {4, 68}));
}

class KernelRewrite : public Kernel, public testing::WithParamInterface<int> {};

TEST_P(KernelRewrite, GainsAtMostOneObjectAThreadAndCostsNeighboursNoMore) {
  start(R"({"cgroup": "/test", "limits": {"pd": 100}}, {"cgroup": "/test/*", "limits": {"pd": 4}},
           {"cgroup": "/test/neighbour", "limits": {"pd": "max"}})");
  must_run("chown 1501 " + cgroup_dir(cgroup("/test/job")));
  const bool can_be_skipped = described()["meter_gates"] == "fmod_ret";
  // That gate on write() has four copies. A fifth thread passes unjudged while four are preempted in them.
  const int threads = can_be_skipped ? std::min(GetParam(), 4) : GetParam();
  Subprocess rewriter(metered("/test/job/a", {program("rewriter"), std::to_string(threads)}, kAlice));
  const long held = std::stol(rewriter.read_line());
  const long spare_strike = can_be_skipped ? 1 : 0;
  // Other threads' claims can make a rewrite pass the limit before so many objects exist.
  EXPECT_THAT(held, AllOf(testing::Gt(std::max(5 - threads, 0)), testing::Le(4 + threads + spare_strike)));
  EXPECT_TRUE(holds("/test/job", {1, held}));
  EXPECT_EQ(job("/test/neighbour", kBob)("make pd 100"), refused_after(99 - held));
  // A fresh cgroup is no way out.
  EXPECT_NE(Puppet(metered("/test/job/b", {program("puppet")}, kAlice))("open rxe0").error, 0);
  EXPECT_THAT(daemon_.ctl({"why", "/test/job"}).out, HasSubstr("changed a command after it had been checked"));
  EXPECT_EQ(rewriter.wait(), 0);
  EXPECT_EQ(job("/test/job/b", kAlice)("make pd 9"), refused_after(3));
}

INSTANTIATE_TEST_SUITE_P(Kernel, KernelRewrite, testing::Values(1, 8));

// A load takes seconds, so a test that leaves the meter unloaded comes before one that starts so.
using KernelLoading = Kernel;

TEST_F(KernelLoading, LoadingItAgainUnderChurnKeepsCountsAndLimits) {
  start(kSmallLimits);
  Puppet full = job("/test/full");
  Puppet busy = job("/test/busy");
  EXPECT_EQ(full("make ah 9"), refused_after(5));
  busy.must("make ah 4");
  Subprocess loader({{product_path("sbin/rdmacgd"), "--load-meter"}});
  long refusals = 1;
  for (; loader.running(); ++refusals) {
    ASSERT_EQ(full("make ah"), refused_after(0));
    ASSERT_EQ(busy("churn ah 20"), done(20));
  }
  EXPECT_EQ(loader.wait(), 0) << loader.out();
  EXPECT_EQ(busy("make ah 9"), refused_after(1));
  EXPECT_EQ(figure("/test/full", "ah", "refused"), refusals);
  EXPECT_TRUE(holds("/test", {2, 14}));
}

TEST_F(KernelLoading, UnloadingItLeavesTheShimInChargeAndKeepsPeaks) {
  start(kSmallLimits);
  Puppet plain = job("/test/plain");
  Puppet with_shim = shimmed_job("/test/job");
  EXPECT_EQ(plain("make ah 9"), refused_after(5));
  with_shim.must("make ah 3");
  must_run(product_path("sbin/rdmacgd") + " --unload-meter");
  EXPECT_EQ(plain("make ah 2"), done(2));
  ASSERT_TRUE(eventually([&] { return daemon_.json({"status"})["meter"] == "shim"; }));
  EXPECT_EQ(with_shim("make ah 9"), refused_after(2));
  EXPECT_EQ(figure("/test/plain", "ah", "refused"), 1);
  const Outcome doctor = daemon_.ctl({"doctor"});
  EXPECT_EQ(doctor.status, 1);
  EXPECT_THAT(doctor.out, HasSubstr("it was unloaded"));
  EXPECT_THAT(daemon_.ctl({"status"}).err, HasSubstr("cover only processes with the shim"));
  EXPECT_THAT(daemon_.ctl({"metrics"}).out, HasSubstr("rdmacg_kernel_meter 0"));
  EXPECT_TRUE(eventually([] { return loaded_programs() + attached_gates() == 0; }));

  daemon_.stop();
  daemon_.start();
  EXPECT_TRUE(holds("/test", {2, 16}));
  EXPECT_EQ(plain("make ah"), refused_after(0));
  EXPECT_EQ(figure("/test/plain", "ah", "refused"), 2);
}

TEST_F(KernelLoading, OneDaemonOwnsItAndAChangeOfMeterTakesARestart) {
  start(kSmallLimits);
  Puppet puppet = job("/test/job");
  Daemon other(R"({"meter": "auto"})");
  other.start();
  EXPECT_THAT(other.ctl({"doctor"}).out, HasSubstr("another rdmacgd is using it"));
  EXPECT_EQ(puppet("make ah 9"), refused_after(5));

  daemon_.write_policy(R"({"meter": "shim"})");
  EXPECT_THAT(daemon_.ctl({"reload"}).err, HasSubstr("a change of meter takes a restart"));
  daemon_.stop();
  daemon_.start();
  EXPECT_EQ(puppet("make ah 9"), done(9));
}

TEST_F(KernelLoading, ContextsOlderThanTheMeterAreAdoptedWithTheirBytes) {
  must_run(product_path("sbin/rdmacgd") + " --unload-meter");
  ASSERT_TRUE(eventually([] { return loaded_programs() == 0; }));
  Puppet idle = job("/test/job", kAlice);
  idle.must("make mr 3 8192");
  idle.must("make ah 200");
  Puppet closed = job("/test/closed");
  closed.must("close");  // its CQ is still mapped
  Puppet busy = job("/test/busy");
  busy.must("make ah 4");
  busy.write_line("churn ah 30000");
  start(R"({"cgroup": "/test/*", "limits": {"ah": 5, "mr_mem": "32K"}})");
  EXPECT_EQ(busy.answer(), done(30000));
  ASSERT_TRUE(eventually([&] { return static_cast<bool>(holds("/test", {3, 213})); }));
  EXPECT_EQ(figure("/test/job", "mr_mem"), 3 * 8192);
  EXPECT_EQ(idle("make mr 9 4096"), refused_after(2));
  EXPECT_EQ(busy("make ah 9"), refused_after(1));
  idle.must("free mr 5");
  EXPECT_EQ(figure("/test/job", "mr_mem"), 0);
  EXPECT_EQ(daemon_.json({"ps"}, kAlice)["processes"].at(0)["pid"], idle.pid());
  EXPECT_EQ(daemon_.ctl({"audit"}).status, 0);
}

using KernelSlowLoading = Kernel;

TEST_F(KernelSlowLoading, ARestartBesideItAdoptsOnlyRunsAndAnUnloadTheOtherShims) {
  start(kSmallLimits);
  Puppet with_shim = shimmed_job("/test/job");
  Spawn spawn = shimmed("/test/run", {program("puppet")});
  spawn.env["RDMACG_RUN"] = "1a:ah=2";
  Puppet in_run = prepared(spawn);
  with_shim.must("make ah 3");
  in_run.must("make ah 1");
  daemon_.stop(SIGKILL);
  daemon_.start();
  EXPECT_EQ(must_run(fmt::format("grep -c memfd:rdmacg /proc/{}/maps", daemon_.pid())).substr(0, 1), "1");
  EXPECT_EQ(in_run("make ah 9"), refused_after(1));

  must_run(product_path("sbin/rdmacgd") + " --unload-meter");
  ASSERT_TRUE(eventually([&] { return daemon_.json({"status"})["meter"] == "shim"; }));
  EXPECT_EQ(with_shim("make ah 9"), refused_after(2));
  EXPECT_EQ(in_run("make ah"), refused_after(0));
}

TEST_F(KernelFault, ADeviceThatComesBackKeepsItsPeaksAndOneThatTakesItsNumberDoesNot) {
  start(R"({"cgroup": "/test/*", "limits": {"pd": 3}})");
  for (const std::string name : {"rxe7", "rxe8", "rxe7"}) {
    const SpareDevice device(name);
    ctl({"status"});
    EXPECT_EQ(prepared(metered("/test/job", {program("puppet")}), name)("make pd 9"), refused_after(2));
    ctl({"status"});
  }
  EXPECT_EQ(figure("/test/job", "pd", "refused", "rxe7"), 2);
  EXPECT_EQ(figure("/test/job", "pd", "refused", "rxe8"), 1);
  EXPECT_EQ(figure("/test/job", "pd", "peak", "rxe8"), 3);
}

using SlowKernelDriver = Kernel;

TEST_F(SlowKernelDriver, ItDoesNotBlockARestartAndComesBackAfterOne) {
  start(kSmallLimits);
  EXPECT_EQ(job("/test/job")("make ah 9"), refused_after(5));
  unload_driver();
  EXPECT_TRUE(eventually([&] { return described()["meter"] == "shim"; }));
  load_driver();
  ASSERT_TRUE(eventually([&] { return described()["meter"] == "kernel"; }));
  EXPECT_EQ(job("/test/job")("make ah 9"), refused_after(5));
  EXPECT_EQ(figure("/test/job", "ah", "refused"), 2);

  daemon_.stop();
  unload_driver();
  daemon_.start();
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, HasSubstr("there is no RDMA device to try it on"));
  load_driver();
  ASSERT_TRUE(eventually([&] { return described()["meter"] == "kernel"; }));
  EXPECT_EQ(job("/test/job")("make ah 9"), refused_after(5));
}

}  // namespace
}  // namespace rdmacg::test
