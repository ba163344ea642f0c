// Labels, and the commands that make a change of policy safe.
#include <fmt/format.h>

#include "base/text.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;

std::string job_path(long number) { return fmt::format("/test/slurmstepd.scope/job_{}", number); }

class Labels : public Guest {
 protected:
  Labels() {
    start(R"({"cgroup": "@slurm-job", "limits": {"ah": 3}, "may_request": {"ah": 20}},
{"cgroup": "@slurm-job", "match": {"partition": "gpu*", "account": ["a", "b"]}, "limits": {"ah": {"per_gpu": 4, "min": 6}}})");
  }
};

TEST_F(Labels, ApplyBeforeTheFirstVerbAndOutliveARestartAndTheJob) {
  ctl({"label", "--job", "1", "partition=gpu2", "account=b", "gpus=2"});
  ctl({"label", "--job", "2", "partition=gpu2", "account=b", "gpus=1"});
  ctl({"label", "--job", "3", "partition=gpu2", "account=c", "gpus=2"});
  ctl({"label", "--job", "4", "partition=cpu", "--request", "ah=99"});
  daemon_.stop(SIGKILL);
  ctl({"label", "--job", "5", "partition=cpu", "--request", "ah=9"});
  daemon_.start();
  for (const auto& [number, limit] : {std::pair{1, 8}, {2, 6}, {3, 3}, {4, 20}, {5, 9}})
    EXPECT_EQ(job(job_path(number) + "/step_0", kAlice)("make ah 99"), refused_after(limit)) << number;

  EXPECT_EQ(daemon_.ctl({"label", "--job", "3", "account=a"}, kAlice).status, 1);
  EXPECT_THAT(daemon_.ctl({"explain", "--job", "3"}, kAlice).out,
              AllOf(HasSubstr("account=c"), ContainsRegex("ah +limit +3 .*policy.json:2"),
                    HasSubstr("account to be something else")));
  EXPECT_THAT(daemon_.ctl({"explain", "--job", "3"}).out, HasSubstr("account to be a or b"));
  EXPECT_EQ(daemon_.ctl({"explain", "--job", "3"}, kBob).status, 1);
  EXPECT_EQ(daemon_.json({"explain", job_path(1) + "/step_0"})["cgroups"][0]["labels"]["gpus"], "2");
  remove_cgroup("/test");
  EXPECT_EQ(daemon_.json({"history", "--job", "1"})["history"][0]["labels"]["account"], "b");
  EXPECT_EQ(daemon_.json({"report", "--by", "account", "--top", "9"})["rows"].size(), 3);
}

TEST_F(Labels, ThatTheDaemonDidNotGetComeWithTheJobsNextStep) {
  const std::string folder = daemon_.runtime_dir();
  daemon_.signal(SIGSTOP);
  must_run(fmt::format("mv {0}/control.sock {0}/aside", folder));
  ctl({"__slurm", "prolog", "1", "", "mr=7", "alice", "a", "gpu", "", "0,1,2", ""});
  must_run(fmt::format("mv {0}/aside {0}/control.sock", folder));
  daemon_.signal(SIGCONT);
  ctl({"__slurm", "start", "1", "qp=9", "name", ""});
  EXPECT_EQ(job(job_path(1))("make ah 99"), refused_after(12));
  EXPECT_EQ(daemon_.json({"explain", "--job", "1"})["cgroups"][0]["request"], "qp=9,mr=7");
}

using KernelLabels = Guest;

TEST_F(KernelLabels, AJobThatNoDaemonSawGetsTheLoosestLimitAndKeepsItsLabels) {
  start(R"({"cgroup": "@slurm-job", "limits": {"ah": 3}, "may_request": {"ah": 20}})");
  daemon_.stop();
  ctl({"label", "--job", "1", "array=7_2"});
  EXPECT_EQ(job(job_path(1))("make ah 99"), refused_after(20));
  remove_cgroup("/test");
  ctl({"__slurm", "epilog", "1"});
  daemon_.start();
  EXPECT_EQ(daemon_.json({"history", "--job", "7_2"})["history"].size(), 1);
}

using PolicyChange = Guest;

TEST_F(PolicyChange, ADryRunNamesWhoIsOverAndWhoWouldHaveBeenAndChangesNothing) {
  start(R"({"cgroup": "@slurm-job", "limits": {"ah": 50}})");
  EXPECT_EQ(daemon_.json({"reload"})["changed"], false);
  job(job_path(1)).must("make ah 30");
  job(job_path(2)).must("make ah 5");
  remove_cgroup("/test");
  Puppet running = job(job_path(3));
  running.must("make ah 20");

  write_policy(R"({"cgroup": "@slurm-job", "limits": {"ah": 10}})");
  const Json tried = daemon_.json({"reload", "--dry-run"});
  ASSERT_EQ(tried["over"].size(), 1) << tried;
  EXPECT_EQ(tried["over"][0]["job"], "3");
  EXPECT_EQ(tried["replay"]["jobs"], 3);
  ASSERT_EQ(tried["replay"]["refused"].size(), 2);
  EXPECT_EQ(tried["replay"]["refused"][0]["job"], "1");
  EXPECT_EQ(running("make ah"), done());
  EXPECT_EQ(daemon_.json({"reload"})["changed"], true);
  EXPECT_EQ(tried["replay"]["newly_refused"], 2);
  EXPECT_EQ(daemon_.json({"reload", "--dry-run"})["replay"]["newly_refused"], 0);
  EXPECT_EQ(running("make ah"), refused_after(0));
}

TEST_F(PolicyChange, OneSetLiftsTheLimitsOfAJobAndItsSteps) {
  start(R"({"cgroup": "@slurm-job", "limits": {"ah": 2}, "backstop": {"hca_object": 8}},
           {"cgroup": "/test/*/*/step_*", "limits": {"qp": 1}})");
  Puppet puppet = job(job_path(1) + "/step_0");
  EXPECT_EQ(puppet("make ah 9"), refused_after(2));
  ctl({"set", "--job", "1", "all=max"});
  EXPECT_THAT(daemon_.ctl({"explain", "--job", "1"}).out, HasSubstr("rdmactl set gave it all=max"));
  EXPECT_THAT(daemon_.ctl({"explain", "1"}).err, HasSubstr("write --job 1"));
  EXPECT_EQ(puppet("make ah 9"), done(9));
  EXPECT_EQ(puppet("make qp 9"), done(9));
  EXPECT_EQ(job(job_path(2))("make ah 9"), refused_after(2));
}

using Exports = Guest;

TEST_F(Exports, ShowAUserNoMoreThanTheNodeWould) {
  start(R"({"cgroup": "/test", "limits": {"ah": 10}})");
  {
    Puppet bob = job(job_path(77001), kBob);
    bob.must("make ah 8");
    Puppet alice = job(job_path(55001), kAlice);
    EXPECT_EQ(alice("make ah 9"), refused_after(2));
    ctl({"why"});  // the holders are looked up while they live
  }
  remove_cgroup("/test");
  const TempDir feed;
  ctl({"export", "--to", feed.path()});
  EXPECT_THAT(daemon_.ctl({"why", "--job", "55001", "--from", feed.path()}).out, HasSubstr("77001"));
  const std::string readable =
      run({{"sh", "-c", "cat $0/*.jsonl $0/users/1501/* $0/users/1502/*", feed.path()}, {}, "", kAlice, {}}).out;
  for (const std::string& text : {readable, daemon_.ctl({"export"}, kAlice).out,
                                  daemon_.ctl({"why", "--job", "55001", "--from", feed.path()}, kAlice).out})
    EXPECT_THAT(text, AllOf(HasSubstr("55001"), Not(HasSubstr("job_77001"))));
}

using OwnersScreens = Guest;

TEST_F(OwnersScreens, GiveOneRequestForEveryRefusedKeyAlsoAfterTheJobAndExplainTheirMarks) {
  start(
      R"({"cgroup": "@slurm-job", "limits": {"qp": 2, "mr": 2, "cq": 2}, "may_request": {"qp": 40, "mr": 40, "cq": 40}},
           {"cgroup": "@slurm-job", "mode": "observe", "limits": {"pd": 300}})");
  const std::string path = "/test/slurmstepd.scope/job_1";
  {
    Puppet puppet = job(path, kAlice);
    for (const char* kind : {"qp", "mr", "cq"}) EXPECT_EQ(puppet(fmt::format("make {} 9", kind)).error, ENOMEM);
    EXPECT_THAT(daemon_.ctl({"status"}, kAlice).out,
                testing::AllOf(HasSubstr(" 300? "), HasSubstr("A limit with ? is only observed")));
  }
  for (const bool has_ended : {false, true}) {
    if (has_ended) remove_cgroup(path);
    const std::string text = daemon_.ctl({"why", "--job", "1"}, kAlice).out;
    EXPECT_EQ(count_lines(text, "--rdma="), 1) << text;
    EXPECT_THAT(text, testing::AllOf(HasSubstr("--rdma=cq=40,qp=40,mr=40\n"), Not(HasSubstr("as root")),
                                     Not(HasSubstr("rdmactl reload"))));
  }
}

}  // namespace
}  // namespace rdmacg::test
