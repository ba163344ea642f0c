// Real Slurm, with nothing of ours in it but the line in plugstack.conf.
#include "base/text.h"
#include "tests/system/installed.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;

class SlurmPlugin : public Slurm {
 protected:
  SlurmPlugin() {
    write_file("/etc/rdmacg/policy.d/rules.json", R"({"rules": [
      {"cgroup": "@slurm-job", "limits": {"ah": 3}, "may_request": {"ah": 20}},
      {"cgroup": "@slurm-job", "match": {"partition": ["big", "far"]}, "limits": {"ah": 7}},
      {"cgroup": "@slurm-job", "limits": {"ah": {"per_gpu": 5}}},
      {"cgroup": "@slurm-job", "match": {"user": "root"}, "limits": {"ah": 50}},
      {"cgroup": "@slurm-job", "match": {"account": "rich"}, "limits": {"ah": 60}},
      {"cgroup": "@slurm-job", "match": {"array": "999_*"}, "limits": {"ah": 70}}]})");
    must_run(rdmactl("reload"));
    start_slurm(documented(0) +
                    "NodeName=node1 NodeAddr=127.0.0.1 Port=6819 CPUs=2 Gres=gpu:a:1\n"
                    "PartitionName=far Nodes=node1\nPartitionName=both Nodes=node[0-1]\n"
                    "PartitionName=big Nodes=node0\nSchedulerParameters=bf_interval=1,batch_sched_delay=0,"
                    "sched_interval=1\nAuthInfo=cred_expire=5\n",
                "", documented(0, "text"));
    folder_.write("take", fmt::format("#!/bin/sh\nprintf 'open rxe0\\nprepare\\nmake ah 99\\n' | {} | tail -n 1\n",
                                      program("puppet")));
    must_run("chmod 755 " + folder_.path("take"));
  }

  // As the jobs' owner. `./take` prints how many address handles it got, and the errno.
  Outcome user(const std::string& script) const {
    return run({.argv = {"sh", "-c", fmt::format("cd {} && {}", folder_.path(), script)}, .uid = 65534});
  }

  static void start_second_node() {
    must_run("systemd-run -q --unit test-slurmd-far -p Delegate=yes slurmd -D -N node1");
    ASSERT_TRUE(eventually([] { return shell("sinfo -h -p far -o %t").out == "idle\n"; }));
  }

  static std::string got(int count) { return fmt::format("{} {}\n", count, ENOMEM); }

  static Json records(const std::string& job, std::size_t count) {
    Json history;
    EXPECT_TRUE(eventually([&] {
      return (history = installed_json("history --job '" + job + "'")["history"]).size() == count;
    })) << job
        << history << shell("squeue").out;
    return history;
  }
};

TEST_F(SlurmPlugin, APartitionAndARequestSetTheLimitAndAJobRunsWithNoDaemon) {
  const Outcome plain = user("srun ./take");
  EXPECT_EQ(plain.out, got(3));
  EXPECT_THAT(plain.err,
              AllOf(testing::ContainsRegex("rdmacg on node0: .*refused ah on rxe0"), HasSubstr("--rdma=ah=")));
  EXPECT_EQ(count_lines(plain.err, "An rdmacg limit refused it"), 1) << plain.err;
  EXPECT_EQ(user("srun -p big ./take").out, got(7));

  const Outcome within = user("srun --rdma=ah=12 ./take");
  EXPECT_EQ(within.out, got(12));
  EXPECT_THAT(within.err, Not(HasSubstr("asks for more")));
  const Outcome mistyped = user("sbatch --rdma=ahs=5 take");
  EXPECT_NE(mistyped.status, 0);
  EXPECT_THAT(mistyped.err, HasSubstr(R"(did you mean "ah"?)"));

  const Outcome help = user("sbatch --rdma=help");
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.out, AllOf(testing::ContainsRegex("qp +queue pairs"), testing::ContainsRegex("ah +3 +20 +every job"),
                              testing::ContainsRegex("ah +7 +- +partition=big,far")));

  must_run("systemctl stop rdmacgd.socket rdmacgd");
  const Outcome alone = user("srun -Q echo ran");
  EXPECT_EQ(alone.status, 0);
  EXPECT_EQ(alone.out + alone.err, "ran\n");
}

using SlowSlurmPlugin = SlurmPlugin;

TEST_F(SlowSlurmPlugin, GpusAndTheBoundSetTheLimitNoVariableDoesAndAJobWithinItNoticesNothing) {
  EXPECT_EQ(user("srun --gres=gpu:2 ./take").out, got(10));
  const Outcome beyond = user("salloc --rdma=ah=500 srun ./take");
  EXPECT_EQ(beyond.out, got(20));
  EXPECT_THAT(beyond.err, HasSubstr("asks for more than this job may; it runs with ah=20"));

  // Both at submission and in a step.
  const std::string forged =
      "env SLURM_JOB_PARTITION=big SLURM_JOB_USER=root USER=root SLURM_JOB_ACCOUNT=rich SLURM_JOB_GPUS=0,1,2 "
      "SPANK_SLURM_JOB_PARTITION=big SLURM_ARRAY_JOB_ID=999 SLURM_ARRAY_TASK_ID=1 SLURM_HET_JOB_ID=1 ";
  const Outcome forger = user(fmt::format("{0} salloc -p all {0} srun ./take", forged));
  EXPECT_EQ(forger.out, got(3)) << forger.err;

  const Outcome content = user("srun -Q true");
  EXPECT_EQ(content.out + content.err, "");
  const std::string lacking = fmt::format("CONTAINER_LACKS=/run/rdmacg:{} ", product_path(""));
  const Outcome contained = user("srun -Q sh -c 'echo $LD_PRELOAD' && " + lacking +
                                 "APPTAINER_BIND=" + product_path("lib/librdmacg-shim.so,/run/rdmacg") +
                                 " srun -Q sh -c 'printf %s $LD_PRELOAD$APPTAINER_BIND'");
  EXPECT_EQ(contained.out + contained.err, has_kernel_meter() ? "\n" : product_path("lib/librdmacg-shim.so\n"));
  EXPECT_EQ(user("srun -Q --export=ALL,SLURM_CONTAINER=/bundle printenv LD_PRELOAD").out, "");
}

// Labels and requests do not depend on the meter, so one is enough.
using SlowKernelSlurmPlugin = SlurmPlugin;

TEST_F(SlowKernelSlurmPlugin, EveryRequestCountsKeyByKey) {
  EXPECT_EQ(user("srun --rdma=ah=12 --rdma=qp=1 ./take").out, got(12));
  EXPECT_EQ(user("salloc --rdma=ah=9 --rdma=qp=1 srun --rdma=ah=4,cq=5 ./take").out, got(9));
  EXPECT_EQ(user("salloc srun --export=NONE --rdma=ah=11 --rdma=cq=5 ./take").out, got(11));
  folder_.write("script", "#!/bin/sh\n#SBATCH --rdma=ah=13,qp=9\n./take\n");
  ASSERT_EQ(user("sbatch --parsable --rdma=qp=2 script").out, "4\n");
  EXPECT_EQ(records("4", 1).at(0)["request"], "qp=2,ah=13");
  EXPECT_THAT(read_value(folder_.path("slurm-4.out")), HasSubstr(got(13)));
}

TEST_F(SlowKernelSlurmPlugin, GpusAreTheJobsWholeOnesOnThisNode) {
  const Outcome mixed = user("srun --gres=gpu:a:2,gpu:b:2 ./take");
  EXPECT_EQ(mixed.out, got(20)) << mixed.err;
  EXPECT_EQ(records("1", 1).at(0)["labels"]["cluster"], "test");
  EXPECT_EQ(user("srun --gres=shard:1 ./take").out, got(5));
  EXPECT_EQ(user("salloc --gres=gpu:a:2 env SLURM_GPUS_ON_NODE=9 srun --gres=none ./take").out, got(10));
  // slurmd gives this step's prolog the GPUs of the job's first node.
  start_second_node();
  const Outcome second = user("salloc -p both -N2 --gpus=5 srun -N1 -n1 -w node1 --gpus=1 ./take");
  EXPECT_EQ(second.out, got(5)) << second.err;
}

TEST_F(SlowKernelSlurmPlugin, BatchJobsGoByTheirOwnNamesAndTheirOutputSaysWhy) {
  ASSERT_EQ(user("sbatch --parsable --array=1-2 -J sweep -o %A_%a.out --rdma=ah=500 take").out, "1\n");
  records("1_*", 2);
  const Json first = records("1_1", 1).at(0);
  EXPECT_EQ(first["labels"]["name"], "sweep");
  EXPECT_EQ(first["labels"]["user"], "nobody");
  // The last task of an array keeps its number.
  EXPECT_EQ(records("1", 1).at(0)["alias"], "1_2");
  EXPECT_THAT(read_value(folder_.path("1_1.out")),
              AllOf(HasSubstr(got(20)), HasSubstr("it runs with ah=20"),
                    testing::ContainsRegex("rdmacg on node0: .*refused ah on rxe0")));
  EXPECT_THAT(user(rdmactl("why --job 1_1")).out, HasSubstr("job 1_1"));

  // The parts of a heterogeneous job cannot share a node.
  start_second_node();
  ASSERT_EQ(user("sbatch --parsable -o het.out -n1 : -n1 -p far --wrap 'srun --het-group=1 ./take'").out, "3\n");
  EXPECT_EQ(records("3+1", 1).at(0)["devices"]["rxe0"]["ah"]["peak"], 7) << read_value(folder_.path("het.out"));

  ASSERT_EQ(
      user(R"(sbatch --parsable --requeue -o again.out --wrap './take; [ -e once ] || { touch once; sleep 600; }')")
          .out,
      "5\n");
  ASSERT_TRUE(eventually([&] { return access(folder_.path("once").c_str(), F_OK) == 0; }));
  must_run("scontrol requeue 5");
  EXPECT_EQ(records("5", 2).at(1)["labels"]["partition"], "all");
  const Json rows = installed_json("report --by job --job 5")["rows"];
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0]["refusals"], 2);
}

}  // namespace
}  // namespace rdmacg::test
