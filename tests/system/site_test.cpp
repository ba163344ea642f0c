// As a site runs it: the installed units under systemd, with Slurm and containers.
#include "base/files.h"
#include "base/text.h"
#include "tests/system/installed.h"

namespace rdmacg::test {
namespace {

using InstalledShimOnly = Installed;
using SlowInstalledKernel = Installed;
using SlowInstalled = Installed;
using SlurmShimOnly = Slurm;

TEST_F(InstalledShimOnly, UnitsLimitAServiceThroughRestartsAndAreHardened) {
  install(R"({"cgroup": "/system.slice/test-*.service", "limits": {"qp": 3, "ah": "1%"}})");
  Puppet puppet = as_unit("test-job", {product_path("bin/rdmactl"), "run", program("puppet")});
  EXPECT_EQ(puppet("make qp 9"), refused_after(3));
  EXPECT_EQ(puppet("make ah 999"), refused_after(327));
  must_run(rdmactl("set --save /system.slice/test-job.service mr=1") + " && systemctl reload rdmacgd");
  ASSERT_EQ(puppet("clobber close"), Answer{2});

  const std::string unit = "/system.slice/test-job.service";
  for (const char* fault : {"systemctl restart rdmacgd", "systemctl kill -s KILL rdmacgd",
                            "systemctl stop rdmacgd.socket rdmacgd && systemctl start rdmacgd"}) {
    puppet.must("make hca_handle");
    must_run(fault);
    Json usage;
    ASSERT_TRUE(eventually([&] { return shell(rdmactl("status")).status == 0; })) << fault;
    usage = installed_json("status " + unit)["cgroups"][0]["devices"]["rxe0"];
    EXPECT_EQ(against_limits(usage["qp"]),
              (Json{{"current", 3}, {"peak", 3}, {"limit", 3}, {"effective_limit", 3}, {"refused", 1}}))
        << fault;
    EXPECT_EQ(usage["hca_handle"]["current"], 2) << fault;
    puppet.must("free hca_handle");
    EXPECT_EQ(installed_json("status " + unit)["cgroups"][0]["devices"]["rxe0"]["hca_handle"]["current"], 1) << fault;
  }
  EXPECT_EQ(puppet("make mr 9"), refused_after(1));
  EXPECT_EQ(puppet.wait(), 0);
  EXPECT_TRUE(eventually([&] { return installed_json("history")["history"].size() == 1; }));
  EXPECT_THAT(must_run("journalctl -u rdmacgd RDMACG_CAUSE=limit"), HasSubstr("refused qp on rxe0"));
  EXPECT_EQ(shell("systemd-analyze security --threshold=40 rdmacgd").status, 0);
}

TEST_F(SlowInstalledKernel, ANewNodeWithABadPolicyCountsAndSaysWhatIsWrong) {
  install("{");
  must_run("systemctl restart rdmacgd");
  const Outcome doctor = shell(rdmactl("doctor"));
  EXPECT_EQ(doctor.status, 1);
  EXPECT_THAT(doctor.out, testing::AllOf(HasSubstr("policy.json:1:"), HasSubstr("rdmacgd has no rules")));
  const Puppet puppet = as_unit("test-job", {product_path("bin/rdmactl"), "run", program("puppet")});
  EXPECT_EQ(installed_json("ps")["processes"].size(), 1);
}

TEST_F(SlowInstalled, TheRuntimeFolderComesBackWithWhatWasSet) {
  install(R"({"cgroup": "/system.slice/test-*.service", "limits": {"qp": 3}})", R"("on_daemon_loss": "deny",)");
  const std::vector<std::string> command{product_path("bin/rdmactl"), "run", program("puppet")};
  Puppet running = as_unit("test-running", command);
  running.must("make mr 2");
  must_run(rdmactl("set /system.slice mr=3") + " && rm -r /run/rdmacg");
  ASSERT_TRUE(eventually([&] { return shell(rdmactl("status")).status == 0; }));
  Puppet newcomer = as_unit("test-new", command);
  EXPECT_EQ(newcomer("make qp 9"), refused_after(3));
  EXPECT_EQ(newcomer("make mr 9"), refused_after(1));
}

TEST_F(InstalledShimOnly, AContainerIsLimitedAndOneWithoutTheShimIsNamed) {
  install(R"({"cgroup": "/system.slice/test-*.service", "limits": {"qp": 3}})");
  const std::string shim = product_path("lib/librdmacg-shim.so");
  const auto sandbox = [&](const std::string& extra) {
    const std::string line = fmt::format(
        "bwrap --unshare-all --share-net --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 "
        "--ro-bind /etc /etc "
        "--ro-bind /sys /sys --dev /dev --dev-bind /dev/infiniband /dev/infiniband --ro-bind {} /puppet {} /puppet",
        program("puppet"), extra);
    const auto words = split(line, " ");
    return std::vector<std::string>(words.begin(), words.end());
  };
  Puppet contained = as_unit("test-metered", sandbox("--bind /run/rdmacg /run/rdmacg --ro-bind " + shim +
                                                     " /shim.so --setenv LD_PRELOAD /shim.so"));
  EXPECT_EQ(contained("make qp 9"), refused_after(3));
  EXPECT_EQ(shell(rdmactl("audit")).status, 0);
  must_run("systemctl restart rdmacgd");
  EXPECT_EQ(installed_json("ps")["processes"].at(0)["cgroup"], "/system.slice/test-metered.service");
  EXPECT_EQ(contained("make qp"), refused_after(0));

  const Puppet evader = as_unit("test-evader", sandbox(""));
  const Outcome audit = shell(rdmactl("audit"));
  EXPECT_EQ(audit.status, 1);
  EXPECT_THAT(audit.out,
              testing::ContainsRegex("unmetered: puppet.[0-9]+. of user nobody in /system.slice/test-evader.service"));
  EXPECT_EQ(count_lines(audit.out, "unmetered"), 1);
}

TEST_F(SlurmShimOnly, TheDocumentedSetUpLimitsJobsAndHarmsNeitherAContainerNorANodeWithoutADevice) {
  start_slurm(documented(0) + documented(1), product_path("lib/librdmacg-shim.so"));
  EXPECT_EQ(prepared(srun({program("puppet")}))("make qp 9"), refused_after(4));

  const std::string ours = fmt::format("/etc/ld.so.preload:/run/rdmacg:{}", product_path(""));
  const Outcome contained = run(srun({"ls", "-A", product_path("")}, {{"CONTAINER_LACKS", ours}}));
  EXPECT_EQ(contained.status, 0);
  EXPECT_EQ(contained.out + contained.err, "");

  const Outcome check = run(
      {.argv = {product_path("share/rdmacg/slurm/health-check"), "--drain"}, .env = {{"SYSFS_PATH", folder_.path()}}});
  EXPECT_EQ(check.status, 0) << check.out;
  EXPECT_EQ(shell("sinfo -h -o %E").out, "none\n");
}

TEST_F(SlurmShimOnly, JobsGetABudgetEachFromOneRule) {
  start_slurm(documented(0) + documented(1) + documented(2), "");
  Puppet greedy = prepared(srun({program("puppet")}));
  Puppet modest = prepared(srun({program("puppet")}));
  EXPECT_EQ(greedy("make qp 9"), refused_after(4));
  EXPECT_EQ(modest("make qp 3"), Answer{3});
  must_run(rdmactl("set --job 2 ah=1"));
  EXPECT_EQ(installed_json("status --job 2")["cgroups"][0]["devices"]["rxe0"]["ah"]["limit"], 1);
  EXPECT_THAT(must_run(rdmactl("metrics")), HasSubstr(R"(job_id="1",scope="job",device="rxe0",resource="qp"} 4)"));
  for (Puppet* each : {&greedy, &modest}) each->write_line("exit");
  EXPECT_EQ(greedy.wait() + modest.wait(), 0);

  ASSERT_TRUE(eventually([] { return installed_json("history")["history"].size() == 2; }));
  const Json first = installed_json("history --job 1")["history"].at(0);
  EXPECT_EQ(first["uid"], 65534);
  EXPECT_EQ(first["devices"]["rxe0"]["qp"]["refused"], 1);
  EXPECT_EQ(against_limits(installed_json("history --job 2")["history"].at(0)["devices"]["rxe0"]["qp"]),
            (Json{{"peak", 3}, {"limit", 4}, {"effective_limit", 4}, {"refused", 0}}));
  EXPECT_THAT(run({{product_path("bin/rdmactl"), "why", "--job", "1"}, {}, "", 65534, {}}).out,
              HasSubstr("the rule for @slurm-job"));

  must_run(fmt::format("cd {}; sbatch -o out --wrap 'printf \"open rxe0\\nmake pd 7\\n\" | {}'", folder_.path(),
                       program("puppet")));
  EXPECT_TRUE(eventually([&] { return contains(read_value(folder_.path() + "/out"), "peaks on rxe0: pd 7"); }))
      << read_value(folder_.path() + "/out");
  EXPECT_TRUE(eventually([] { return contains(shell("journalctl -t rdmacg").out, "job 3:"); }));
  EXPECT_EQ(shell(product_path("share/rdmacg/slurm/health-check")).status, 0);

  // Plays Apptainer, which keeps the environment and binds what APPTAINER_BIND lists.
  const std::string container = fmt::format(
      R"(IFS=,; for path in $APPTAINER_BIND; do set -- "$@" --bind $path $path; done
exec bwrap --dev-bind / / --tmpfs /run --tmpfs {} "$@" {})",
      product_path("lib"), program("puppet"));
  Puppet contained = prepared(srun({"sh", "-c", container}));
  EXPECT_EQ(contained("make qp 9"), refused_after(4));
  contained.write_line("exit");
  EXPECT_EQ(contained.wait(), 0);
  EXPECT_THAT(contained.err(), Not(HasSubstr("ld.so")));
}

TEST_F(Installed, TheRollOutGuideAndThePythonClientWorkAsWritten) {
  install("", R"("devices": [{"device": "rxe0", "capacity": {"ah": 400}}], "node_cpus": 4,)");
  const std::vector<std::string> steps = code_blocks("rollout.md", "sh");
  ASSERT_EQ(steps.size(), 8);
  const auto follow = [&](std::size_t step) {
    return must_run(fmt::format("set -e; job=3; PATH={}:$PATH\n{}", product_path("bin"), steps[step]));
  };
  const auto slurm_job = [](int number) {
    must_run(rdmactl(fmt::format("label --job {} cpus=1", number)));
    return prepared({{product_path("bin/rdmactl"), "run", program("puppet")},
                     {},
                     cgroup_dir(cgroup(fmt::format("/test/slurmstepd.scope/job_{}", number))),
                     kAlice,
                     {}});
  };
  slurm_job(1).must("make ah 300");
  remove_cgroup("/test");
  // The ConnectX tests measure, which takes minutes on Soft-RoCE.
  EXPECT_THAT(follow(1), HasSubstr("ah 300 on rxe0, with its guarantee and the pool leaving it 250"));
  follow(2);
  Puppet hog = slurm_job(2);
  EXPECT_EQ(hog("make ah 999"), refused_after(250));
  hog.must("make qp 6");
  EXPECT_THAT(run({.argv = {"/usr/bin/python3", "-c", code_blocks("daemon.md", "python").at(0)}}).out,
              HasSubstr("/job_2 {'rxe0': 6"));
  Puppet victim = slurm_job(3);
  EXPECT_EQ(victim("make ah 999"), refused_after(50));
  EXPECT_THAT(follow(3),
              testing::AllOf(HasSubstr("refused ah"), HasSubstr("50-guarantee.json"), HasSubstr("scancel 2")));
  EXPECT_EQ(victim("make ah 9"), done(9));

  follow(4);
  EXPECT_EQ(hog("make ah 9"), done(9));
  follow(5);
  EXPECT_EQ(hog("make ah"), refused_after(0));
  follow(6);
  EXPECT_THAT(follow(7), testing::ContainsRegex("job 2 +rxe0 +ah +limit +259 +- +400"));
}

using Site = Guest;

TEST_F(Site, AJobNamedByItsSluidAnswersToItsNumberAndAUsersImitationIsNoJob) {
  start(R"({"cgroup": "@slurm-job", "limits": {"qp": 1}})");
  const std::string scope = "/test/hpc.slice/node0_slurmstepd.scope";
  const Subprocess stepd({{"bash", "-c", "echo; exec -a 'slurmstepd: [77.0]' cat"},
                          {},
                          cgroup_dir(cgroup(scope + "/sEKNKTV3WPV500/step_0/slurm")),
                          {},
                          {}});
  ASSERT_TRUE(eventually([&] { return read_value(fmt::format("/proc/{}/comm", stepd.pid())) == "cat"; }));
  Spawn spawn = metered(scope + "/sEKNKTV3WPV500/step_0/user/task_0", {program("puppet")}, kAlice);
  spawn.env["SLURM_JOB_ID"] = "78";
  EXPECT_EQ(prepared(spawn)("make qp 3"), refused_after(1));
  EXPECT_EQ(job(scope + "/system")("make qp 3"), Answer{3});
  must_run("chown 1502 " + cgroup_dir(cgroup("/test/delegated")));
  EXPECT_EQ(job("/test/delegated/slurmstepd.scope/job_77", kBob)("make qp 3"), Answer{3});

  EXPECT_EQ(daemon_.json({"status", "--job", "77"})["cgroups"][0]["path"], scope + "/sEKNKTV3WPV500");
  EXPECT_EQ(daemon_.ctl({"status", "--job", "78"}).status, 1);
  remove_cgroup("/test");
  for (const std::string name : {"77", "sEKNKTV3WPV500"}) {
    EXPECT_EQ(daemon_.json({"history", "--job", name}, kAlice)["history"].size(), 1) << name;
    EXPECT_EQ(daemon_.ctl({"history", "--job", name}, kBob).status, 1) << name;
  }
}

TEST_F(Site, APartOfAHeterogeneousStepIsToldOfItsOwnRefusals) {
  start(R"({"cgroup": "@slurm-job", "limits": {"qp": 1, "ah": 1}})");
  EXPECT_EQ(job("/test/slurmstepd.scope/job_7/step_1+1/user/task_0", kAlice)("make qp 3"), refused_after(1));
  EXPECT_EQ(job("/test/slurmstepd.scope/job_7/step_11/user/task_0", kAlice)("make ah 3"), refused_after(1));
  EXPECT_THAT(daemon_.ctl({"__slurm", "end", "7", "1", "1501", "0", "0"}).out,
              testing::AllOf(HasSubstr("refused qp"), Not(HasSubstr("refused ah"))));
}

TEST_F(Site, AJobThatNoPluginLabelledGetsTheLoosestLimitAndDoctorSaysSo) {
  start(R"({"cgroup": "@slurm-job", "limits": {"ah": {"per_gpu": 5, "min": 2}, "qp": 2}},
           {"cgroup": "@slurm-job", "match": {"partition": "gpu"}, "limits": {"qp": 6}})");
  Puppet puppet = job("/test/slurmstepd.scope/job_7/step_0");
  EXPECT_EQ(puppet("make ah 50"), done(50));
  EXPECT_EQ(puppet("make qp 50"), refused_after(6));
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, testing::AllOf(HasSubstr(R"(the label "gpus" of job 7 is unknown)"),
                                                          HasSubstr(R"(the label "partition" of job 7 is unknown)")));
  ctl({"label", "--job", "7", "gpus=1", "partition=gpu"});
  EXPECT_EQ(puppet("make ah"), refused_after(0));
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, Not(HasSubstr("is unknown")));
}

TEST_F(Site, ThePrologScriptLabelsAJobAsThePluginDoes) {
  start(R"({"cgroup": "@slurm-job", "limits": {"ah": {"per_gpu": 3}}})");
  Environment prolog = daemon_.env();
  prolog.insert({{"SLURM_JOB_ID", "7"}, {"SLURM_JOB_GPUS", "0,1"}, {"SLURM_CLUSTER_NAME", "north"}});
  EXPECT_EQ(run({{product_path("share/rdmacg/slurm/prolog")}, prolog}).status, 0);
  EXPECT_EQ(job("/test/slurmstepd.scope/job_7")("make ah 99"), refused_after(6));
  EXPECT_EQ(daemon_.json({"explain", "--job", "7"})["cgroups"][0]["labels"]["cluster"], "north");
}

TEST_F(Site, FollowsAVersion1Hierarchy) {
  const Version1Hierarchy freezer("freezer", "slurm_node0/uid_1501/job_9/step_0");
  start(R"({"cgroup": "@slurm-job", "limits": {"qp": 2}})", R"("cgroup_hierarchy": "freezer",)");
  Spawn spawn = metered("/test", {program("puppet")}, kAlice);
  spawn.cgroup_dir = freezer.folder();
  EXPECT_EQ(prepared(spawn)("make qp 3"), refused_after(2));
  freezer.remove_cgroups();
  EXPECT_EQ(daemon_.json({"history", "--job", "9"})["history"].at(0)["cgroup"], "/slurm_node0/uid_1501/job_9");
  daemon_.stop();
}

}  // namespace
}  // namespace rdmacg::test
