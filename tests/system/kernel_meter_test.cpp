// The kernel meter binds every process, with no shim and no daemon on the path.
#include <bpf/bpf.h>
#include <sys/resource.h>

#include "loader/mapped_tables.h"
#include "loader/pins.h"
#include "tests/support/interface_check.h"
#include "tests/system/kernel.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::IsEmpty;
using testing::SizeIs;

struct Route {
  const char* name;
  const char* client;
  const char* letter;
};

class KernelRoute : public Kernel, public testing::WithParamInterface<Route> {};

TEST_P(KernelRoute, AStaticClientStopsAtExactlyEachLimit) {
  start(fmt::format(R"({{"cgroup": "/test/*", "limits": {}}})", kEveryLimit));
  Subprocess client(metered("/test/job", {program(GetParam().client)}, kAlice));
  client.write_line(GetParam().letter);
  EXPECT_EQ(client.wait(), 0);
  EXPECT_EQ(client.out(), kEveryRefusal);
  remove_cgroup("/test/job");
  EXPECT_THAT(refused_by(daemon_.json({"events", "/test/job"}), daemon_.policy_path() + ":2"), SizeIs(10));
  EXPECT_THAT(daemon_.ctl({"why"}, kAlice).out, HasSubstr(daemon_.policy_path() + ":2, the rule for /test/*"));
  EXPECT_EQ(daemon_.json({"history"}, kAlice)["history"].at(0)["devices"]["rxe0"]["qp"]["peak"], 4);
}

INSTANTIATE_TEST_SUITE_P(Kernel, KernelRoute,
                         testing::Values(Route{"ioctl", "raw-client-64", "i"}, Route{"write", "raw-client-64", "w"},
                                         Route{"ioctl32", "raw-client-32", "i"},
                                         Route{"write32", "raw-client-32", "w"}),
                         [](const auto& test) { return test.param.name; });

TEST_F(Kernel, ANewJobIsLimitedWhileNoDaemonRunsAndIsExplainedAfterwards) {
  start(R"({"cgroup": "@slurm-job", "limits": {"qp": {"per_cpu": 2}, "ah": "1%"}})");
  daemon_.stop(SIGKILL);
  {
    Puppet puppet = job("/test/slurmstepd.scope/job_7/step_0/user/task_0", kAlice);
    EXPECT_EQ(puppet("make qp 9"), refused_after(4));
    EXPECT_EQ(puppet("make ah 999"), refused_after(327));
    must_run("chown 1502 " + cgroup_dir(cgroup("/test/delegated")));
    EXPECT_EQ(job("/test/delegated/slurmstepd.scope/job_8", kBob)("make qp 9"), done(9));
  }
  remove_cgroup("/test");
  daemon_.start();
  EXPECT_THAT(daemon_.ctl({"why", "--job", "7"}, kAlice).out, AllOf(HasSubstr("4 of 4"), HasSubstr("@slurm-job")));
  const Json history = daemon_.json({"history", "--job", "7"}, kAlice).at("history");
  ASSERT_THAT(history, SizeIs(1));
  EXPECT_EQ(against_limits(history[0]["devices"]["rxe0"]["qp"]),
            (Json{{"peak", 4}, {"limit", 4}, {"effective_limit", 4}, {"refused", 1}}));
  EXPECT_EQ(daemon_.ctl({"history", "--job", "8"}).status, 1);
}

TEST_F(Kernel, AProvisionalLimitIsNeverBelowTheFinalOne) {
  start(R"({"cgroup": "/test/*", "limits": {"qp": {"per_cpu": 3}, "pd": 4}},
           {"cgroup": "/test/*", "device": "rxe5", "limits": {"pd": 6}})");
  daemon_.stop();
  cgroup("/test/job");
  must_run(
      "cd /sys/fs/cgroup; echo +cpuset >cgroup.subtree_control; cd test; echo +cpuset >cgroup.subtree_control; "
      "echo 1 >job/cpuset.cpus");
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("make qp 9"), refused_after(6));
  {
    const SpareDevice unknown("rxe6");
    EXPECT_EQ(prepared(metered("/test/job", {program("puppet")}), "rxe6")("make pd 9"), refused_after(5));
  }
  daemon_.start();
  puppet.must("free qp 6");
  EXPECT_EQ(puppet("make qp 9"), refused_after(3));
}

TEST_F(Kernel, GatesAreAttachedOnlyWhileALimitIsEnforced) {
  start(R"({"cgroup": "/test/*", "mode": "observe", "limits": {"ah": 2}})");
  ASSERT_TRUE(eventually([] { return attached_gates() == 0; }));
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("make ah 5"), done(5));
  EXPECT_EQ(figure("/test/job", "ah", "would_refuse"), 3);
  EXPECT_EQ(daemon_.json({"events"})["events"].at(0)["cause"], "observed");
  ctl({"set", "/test/job", "ah=6"});
  EXPECT_GE(attached_gates(), 2);
  EXPECT_EQ(puppet("make ah 5"), refused_after(1));
  InterfaceCheck check(read_value(product_path("share/rdmacg/io.rdmacg.varlink")));
  EXPECT_THAT(check.faults("Describe", call(daemon_.runtime_dir(), "Describe")), IsEmpty());
  EXPECT_THAT(check.unseen(), Not(testing::Contains("Describe.meter_gates")));
  remove_cgroup("/test/job");
  EXPECT_TRUE(eventually([] { return attached_gates() == 0; }));
}

TEST_F(Kernel, ANodeWithoutTheShimIsHealthyWithEitherKindOfGate) {
  start(
      R"({"cgroup": "@slurm-job", "match": {"partition": "a"}, "limits": {"ah": 5}}, {"cgroup": "@pod", "limits": {"ah": 5}})");
  const std::string shim = product_path("lib/librdmacg-shim.so");
  must_run(fmt::format("mv {0} {0}.away", shim));
  const Outcome doctor = daemon_.ctl({"doctor"});
  must_run(fmt::format("mv {0}.away {0}", shim));
  EXPECT_EQ(doctor.status, 0);
  EXPECT_THAT(doctor.out, AllOf(Not(HasSubstr("warning")), HasSubstr("ok      meter"), Not(HasSubstr("lsm="))));
}

TEST_F(Kernel, ALateRecordBlamesNoLaterJobAndNamesTheRuleOfItsTime) {
  start(R"({"cgroup": "/test", "limits": {"ah": 20}})");
  daemon_.stop();
  {
    Puppet hog = job("/test/hog");
    hog.must("make ah 18");
    EXPECT_EQ(job("/test/victim")("make ah 9"), refused_after(2));
  }
  Puppet innocent = job("/test/innocent");
  innocent.must("make ah 15");
  write_policy(R"({"cgroup": "/*", "limits": {"ah": 500}})");
  daemon_.start();
  EXPECT_THAT(daemon_.ctl({"why"}).out, AllOf(HasSubstr("/test holds 20 of 20"),
                                              HasSubstr("Held: 20 by processes that rdmacg looked for too late"),
                                              HasSubstr("the rule for /test"), Not(HasSubstr("innocent"))));
}

TEST_F(Kernel, OtherCausesAreKnownForAProcessThatHasEnded) {
  start();
  must_run(fmt::format("echo rxe0 hca_object=4 >{}/rdma.max", cgroup_dir(cgroup("/test/capped"))));
  daemon_.signal(SIGSTOP);
  EXPECT_EQ(job("/test/capped")("make ah 9"), (Answer{2, EAGAIN}));
  Spawn spawn = metered("/test/locked", {program("puppet")}, kAlice);
  spawn.before_exec = [] {
    const rlimit small{65536, 65536};
    setrlimit(RLIMIT_MEMLOCK, &small);
  };
  EXPECT_EQ(prepared(spawn)("make mr 9 32768"), refused_after(2));
  daemon_.signal(SIGCONT);
  EXPECT_THAT(daemon_.ctl({"why"}).out, AllOf(HasSubstr("The rdma.max of /test/capped allows hca_object=4"),
                                              HasSubstr("is 64K, it had 64K pinned, and 32K more")));
}

TEST_F(Kernel, ReregisteringIsChargedItsGrowth) {
  start(R"({"cgroup": "/test/*", "limits": {"mr_mem": "32K"}})");
  Puppet puppet = job("/test/job");
  puppet.must("make mr 1 8192");
  EXPECT_EQ(puppet("reregister-by-write mr 65536"), refused_after(0));
  // Soft-RoCE cannot change an MR's range.
  EXPECT_EQ(puppet("reregister-by-write mr 16384").error, EOPNOTSUPP);
  EXPECT_EQ(puppet("make mr 9 8192"), refused_after(3));
}

using KernelShim = Kernel;

TEST_F(KernelShim, PrintsTheRefusalAndEndsAProcessThatSpins) {
  start(R"({"cgroup": "/test", "limits": {"ah": 5}, "terminate_after": 4})");
  Puppet plain = job("/test/plain");
  plain.must("make ah 3");
  Puppet puppet = shimmed_job("/test/job");
  EXPECT_EQ(puppet("make ah 9"), refused_after(2));
  EXPECT_EQ(puppet.err(), "rdmacg: refused ah on rxe0: /test holds 5 of 5 (see: rdmactl why)\n");
  for (int round = 0; round < 3; ++round) {
    puppet.must("free ah");
    EXPECT_EQ(puppet("create ah 4"), refused_after(1));
  }
  EXPECT_EQ(figure("/test", "ah", "refused"), 10);
  puppet.write_line("churn ah 2");
  EXPECT_EQ(puppet.wait(), 128 + SIGKILL);
  EXPECT_THAT(daemon_.ctl({"why"}).out, HasSubstr("terminate_after ended it"));
}

TEST_F(KernelShim, IsNotRefusedForTheLossOfTheDaemonAndKeepsTheLimitOfARun) {
  start(kFiveAhs, R"("on_daemon_loss": "deny",)");
  Spawn spawn = shimmed("/test/run", {program("puppet")});
  spawn.env["RDMACG_RUN"] = "1a:mr=2";
  Puppet limited = prepared(spawn);
  EXPECT_EQ(limited("make mr 9"), refused_after(2));
  EXPECT_EQ(limited("make ah 9"), refused_after(5));
  daemon_.stop(SIGKILL);
  EXPECT_EQ(limited("make mr"), refused_after(0));
  EXPECT_EQ(shimmed_job("/test/new")("make ah 9"), refused_after(5));
}

TEST_F(KernelShim, AsksForNothingBelowALimit) {
  start(kFiveAhs);
  Puppet puppet = shimmed_job("/test/job");
  puppet.must("make ah 5");
  EXPECT_EQ(described()["shim_requests"], 0);
}

TEST_F(Kernel, EndedCgroupsLeaveNothingInItsTables) {
  start(kFiveAhs);
  const auto taken = [&] {
    const loader::MappedTables tables = loader::MappedTables::open().value();
    int count = 0;
    for (const __u64 word : tables.shared().counter_slots) count += std::popcount(word);
    for (const __u64 word : tables.shared().account_slots) count += std::popcount(word);
    return count;
  };
  job("/test/first").must("make ah");
  ctl({"status"});
  const int before = taken();
  must_run("chown 1501 " + cgroup_dir(cgroup("/test/alice")));
  for (const char* path : {"/test/alice/a/b", "/test/job/step"}) EXPECT_EQ(job(path)("make ah 9"), refused_after(5));
  ctl({"set", "/test/alice/a", "qp=1"});
  EXPECT_GT(taken(), before);
  remove_cgroup("/test/alice");
  remove_cgroup("/test/job");
  EXPECT_TRUE(eventually([&] { return taken() <= before + 1; }));  // /test on rxe1, for the set
}

// The verifier gives up at a million steps, and each kernel needs another number. Loading takes time in proportion.
TEST_F(Kernel, NoProgramTakesOverAQuarterOfTheVerifiersBudget) {
  start();
  std::map<std::string, __u32> steps;
  for (__u32 id = 0; bpf_prog_get_next_id(id, &id) == 0;) {
    const Fd program(bpf_prog_get_fd_by_id(id));
    bpf_prog_info info{};
    __u32 size = sizeof info;
    if (bpf_obj_get_info_by_fd(program.get(), &info, &size) == 0) steps[&info.name[0]] = info.verified_insns;
  }
  EXPECT_GT(steps["on_commit"], 0);
  EXPECT_THAT(steps, testing::Each(testing::Pair(testing::_, testing::Lt(250'000))));
}

TEST_F(Kernel, TheMlx5ProvidersCommandsDecodeAsInTheShim) {
  start();
  const std::uint32_t generation = loader::MappedTables::open().value().shared().generation;
  Puppet puppet({.argv = {program("puppet")},
                 .env = {{"LD_PRELOAD", program("libdecode-check.so") + ":" STANDIN_LIBRARY},
                         {"SYSFS_PATH", STANDIN_SYSFS},
                         {"CONTROL_PROGRAM", loader::programs_folder(generation) + "/control"}}});
  puppet.must("open mlx5_0");
  puppet.must("prepare");
  // The opcodes make a CQ, a QP, an SRQ, a DCT, a PD and a flow table.
  for (const std::string what :
       {"qp 1", "qp_ex 1", "cq_ex 1", "srq 1", "fmr 1", "xrcd 1", "umem 1 5000", "indirect-key 1", "devx-key 1 1",
        "devx-key 1 2", "devx 1 1024", "devx 1 1280", "devx 1 1792", "devx 1 1808", "devx 1 2048", "devx 1 2352"}) {
    puppet.must("make " + what);
    puppet.must("free " + what);
  }
  for (const char* command : {"make uar", "make mr 1 12288", "reregister mr 20000", "free mr", "future", "import"}) {
    puppet.must(command);
  }
  EXPECT_THAT(puppet.err(), Not(HasSubstr("DIFFER")));
  for (const char* line :
       {"make qp 0 (object 0x1001", "make cq 0 (object 0x1001", "make fmr 0 (object 0x1001", "make mr 0 (object 0x1001",
        "8192 (object 0x1002", "make mr 12288", "make mr 20480", "destroy"}) {
    EXPECT_THAT(puppet.err(), HasSubstr(line));
  }
}

}  // namespace
}  // namespace rdmacg::test
