// Limits admit exactly what they say, however they were set and whoever races for them.
#include <sys/wait.h>

#include "base/files.h"
#include "base/text.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using Limits = Guest;

struct Kind {
  const char* make;
  const char* resource;
  long already;  // held by a prepared puppet
  long unit = 1;
};

class EachKind : public Guest, public testing::WithParamInterface<Kind> {};

TEST_P(EachKind, AdmitsExactlyTheLimit) {
  const auto [make, resource, already, unit] = GetParam();
  const long limit = 5 * unit;
  start(fmt::format(R"({{"cgroup": "/test/job", "limits": {{"{}": {}}}}})", resource, limit));
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet(fmt::format("make {} 20", make)), refused_after(5 - already));
  EXPECT_EQ(puppet(fmt::format("make {}", make)), refused_after(0));
  EXPECT_EQ(told(puppet), fmt::format("rdmacg: refused {0} on rxe0: /test/job holds {1} of {1} (see: rdmactl why)\n",
                                      resource, unit == 1 ? "5" : "20K"));
  EXPECT_EQ(daemon_.usage("/test/job", "rxe0", resource), (Json{{"current", limit},
                                                                {"peak", limit},
                                                                {"limit", limit},
                                                                {"effective_limit", limit},
                                                                {"refused", 2},
                                                                {"created", limit}}));
  EXPECT_EQ(our_counts("/test/job"), kernel_counts("/test/job"));

  puppet.must(fmt::format("free {}", make));
  EXPECT_EQ(puppet(fmt::format("make {} 20", make)), refused_after(1));
  EXPECT_EQ(our_counts("/test/job"), kernel_counts("/test/job"));
}

INSTANTIATE_TEST_SUITE_P(Limits, EachKind,
                         testing::Values(Kind{"cq", "cq", 1}, Kind{"qp", "qp", 0}, Kind{"mr", "mr", 0},
                                         Kind{"fmr", "fmr", 0}, Kind{"ah", "ah", 0}, Kind{"srq", "srq", 0},
                                         Kind{"pd", "pd", 1}, Kind{"hca_object", "hca_object", 2},
                                         Kind{"hca_handle", "hca_handle", 1}, Kind{"mr_mem", "mr_mem", 0, 4096},
                                         Kind{"cq_ex", "cq", 1}, Kind{"qp_ex", "qp", 0}),
                         [](const auto& test) { return test.param.make; });

TEST_F(Limits, RegisteredBytesAreTheKernelsPinnedPages) {
  start(R"({"cgroup": "/test/job", "limits": {"mr_mem": "64K"}})");
  Puppet puppet = job("/test/job");
  puppet.must("make mr 2 1");
  puppet.must("make mr 1 4097");
  EXPECT_EQ(figure("/test/job", "mr_mem"), 16384);
  EXPECT_THAT(read_value(fmt::format("/proc/{}/status", puppet.pid())), testing::ContainsRegex("VmPin:\\s+16 kB"));
  // Refused on one key, it is charged on none.
  EXPECT_EQ(puppet("make mr 1 65536"), refused_after(0));
  EXPECT_EQ(figure("/test/job", "mr"), 3);
  EXPECT_EQ(figure("/test/job", "mr_mem"), 16384);
}

class Race : public Guest {
 protected:
  static long race(std::vector<Puppet>& puppets) { return race_until_refused(puppets, "race ah 4"); }

  std::vector<Puppet> eight_jobs() {
    start(R"({"cgroup": "/test", "limits": {"ah": 100}})");
    std::vector<Puppet> puppets;
    puppets.reserve(8);
    for (int i = 0; i < 8; ++i) puppets.push_back(job(fmt::format("/test/job{}", i % 2)));
    return puppets;
  }
};

TEST_F(Race, EightProcessesGetExactlyTheLimit) {
  std::vector<Puppet> puppets = eight_jobs();
  for (int round = 0; round < 5; ++round) {
    EXPECT_EQ(race(puppets), 100);
    EXPECT_TRUE(holds("/test", {8, 116}));
    for (Puppet& puppet : puppets) puppet.must("free ah 100");
  }
  EXPECT_EQ(figure("/test", "ah", "peak"), 100);
}

using RaceShimOnly = Race;

TEST_F(RaceShimOnly, IdleCreditOfAStoppedProcessIsRecalled) {
  std::vector<Puppet> puppets = eight_jobs();
  Puppet sleeper = job("/test/job0");
  sleeper.must("make ah 90");
  sleeper.must("free ah 90");
  sleeper.signal(SIGSTOP);
  ASSERT_EQ(waitpid(sleeper.pid(), nullptr, WUNTRACED), sleeper.pid());
  EXPECT_EQ(race(puppets), 100);
  sleeper.signal(SIGCONT);
  EXPECT_EQ(sleeper("make ah"), refused_after(0));
}

TEST_F(Limits, ParentBindsItsChildrenTogetherAndDevicesAreSeparate) {
  start(R"({"cgroup": "/test", "limits": {"qp": 6}}, {"cgroup": "/test/*", "limits": {"qp": 4}},
           {"cgroup": "/test/*", "device": "*1", "limits": {"qp": 5}})");
  Puppet first = job("/test/a");
  Puppet second = job("/test/b");
  EXPECT_EQ(first("make qp 9"), refused_after(4));
  EXPECT_THAT(told(first), HasSubstr("/test/a holds 4 of 4"));
  EXPECT_EQ(second("make qp 9"), refused_after(2));
  EXPECT_THAT(told(second), HasSubstr("/test holds 6 of 6"));
  second.must("open rxe1");
  second.must("prepare");
  EXPECT_EQ(second("make qp 9"), refused_after(5));
  EXPECT_EQ(our_counts("/test", "rxe1"), kernel_counts("/test", "rxe1"));
  EXPECT_EQ(figure("/test", "qp", "refused"), 2);
}

TEST_F(Limits, SetLoweredAndLiftedBindRunningPrograms) {
  start();
  Puppet puppet = job("/test/job");
  puppet.must("make ah 10");
  ctl({"set", "/test/job", "ah=12"});
  EXPECT_EQ(puppet("make ah 9"), refused_after(2));

  // Above a lowered limit, what it destroys it cannot make again.
  ctl({"set", "/test/job", "ah=5"});
  EXPECT_TRUE(holds("/test/job", {1, 14}));
  for (int held = 11; held >= 5; --held) {
    puppet.must("free ah");
    EXPECT_EQ(puppet("make ah"), refused_after(0)) << held;
  }
  puppet.must("free ah");
  EXPECT_EQ(puppet("churn ah 50"), Answer{50});

  ctl({"reload"});
  EXPECT_EQ(puppet("make ah 9"), refused_after(1));
  ctl({"unset", "/test/job", "ah"});
  EXPECT_EQ(puppet("make ah 200"), Answer{200});
}

TEST_F(Limits, LoweringStopsAProgramInMidLoop) {
  start();
  Puppet puppet = job("/test/job");
  puppet.write_line("churn ah 100000000");
  ASSERT_TRUE(eventually([&] { return figure("/test/job", "ah", "peak") == 1; }));
  ctl({"set", "/test/job", "ah=0"});
  ASSERT_TRUE(eventually([&] { return figure("/test/job", "ah", "refused") > 0; }));
  for (int i = 0; i < 50; ++i) EXPECT_TRUE(holds("/test/job", {1, 2}));
}

TEST_F(Limits, SavedOnesOutliveTheCgroupAndOthersDoNot) {
  start();
  cgroup("/test/job");
  ctl({"set", "/test/job", "qp=3"});
  ctl({"set", "--save", "/test/job", "--device", "rxe*", "ah=2", "mr_mem=1 GiB"});
  remove_cgroup("/test/job");
  daemon_.stop();
  daemon_.start();
  cgroup("/test/job");
  EXPECT_EQ(figure("/test/job", "qp", "limit"), -1);
  EXPECT_EQ(figure("/test/job", "ah", "limit"), 2);
  ctl({"unset", "/test/job", "ah"});
  ctl({"reload"});
  EXPECT_EQ(figure("/test/job", "ah", "limit"), -1);
  EXPECT_EQ(figure("/test/job", "mr_mem", "limit"), 1 << 30);
}

TEST_F(Limits, SharesAndPerCpuFollowTheDeviceAndTheCpuset) {
  start(R"({"cgroup": "/test/*", "limits": {"ah": "25%", "qp": {"per_cpu": 3}}})");
  Puppet puppet = job("/test/job");
  EXPECT_EQ(figure("/test/job", "ah", "limit"), 32767 / 4);
  EXPECT_EQ(figure("/test/job", "qp", "limit"), 6);
  must_run(
      "cd /sys/fs/cgroup; echo +cpuset >cgroup.subtree_control; echo +cpuset >test/cgroup.subtree_control; echo 1 "
      ">test/job/cpuset.cpus");
  EXPECT_EQ(figure("/test/job", "qp", "limit"), 3);
  EXPECT_EQ(puppet("make qp 9"), refused_after(3));
}

TEST_F(Limits, AUserCanTightenTheirOwnAndNothingElse) {
  start(R"({"cgroup": "/test/alice", "limits": {"ah": 6}})");
  const std::string rdmactl = product_path("bin/rdmactl");
  const auto under = [&](std::vector<std::string> argv) {
    return prepared({std::move(argv), daemon_.env(), cgroup_dir(cgroup("/test/alice")), kAlice, {}});
  };
  {
    Puppet tight = under(
        {rdmactl, "run", "--limit", "ah=2", "--", rdmactl, "run", "--limit", "ah=50", "--report", program("puppet")});
    EXPECT_EQ(tight("make ah 9"), refused_after(2));
    EXPECT_EQ(tight.wait(), 0);
    EXPECT_THAT(tight.err(),
                HasSubstr("rdmacg: peaks on rxe0: cq 1, ah 2 of 2 (1 refused), pd 1, hca_object 4, hca_handle 1\n"));
  }
  Puppet loose = under({rdmactl, "run", "--limit", "ah=max", "--", program("puppet")});
  EXPECT_EQ(loose("make ah 9"), refused_after(6));
  EXPECT_THAT(read_value(fmt::format("/proc/{}/cgroup", loose.pid())), testing::EndsWith(":/test/alice"));

  for (const auto& args :
       std::vector<std::vector<std::string>>{{"set", "/test/alice", "ah=1"}, {"unset", "/test/alice"}, {"reload"}}) {
    const Outcome outcome = daemon_.ctl(args, kAlice);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("only root"));
  }
  const Puppet bobs = job("/test/bob", kBob);
  const std::string seen = daemon_.ctl({"status", "--json"}, kAlice).out + daemon_.ctl({"ps"}, kAlice).out;
  EXPECT_THAT(seen, testing::AllOf(HasSubstr("\"/test\""), HasSubstr("/test/alice"), Not(HasSubstr("bob"))));
  EXPECT_EQ(daemon_.ctl({"status", "/test/bob"}, kAlice).status, 1);
}

TEST_F(Limits, CreatesBelowTheLimitDoNotReachTheDaemon) {
  start(R"({"cgroup": "/test/job", "limits": {"pd": 1000, "hca_object": 1000}})");
  Puppet puppet = job("/test/job");
  // The kernel's count of the times that the daemon slept, as well as the daemon's own of requests.
  const auto sleeps = [&] {
    return std::stol(must_run(fmt::format("awk '/^voluntary/ {{print $2}}' /proc/{}/status", daemon_.pid())));
  };
  const long before = sleeps();
  EXPECT_EQ(puppet("churn pd 10000"), Answer{10000});
  EXPECT_LT(sleeps() - before, 100);
  EXPECT_LT(call(daemon_.runtime_dir(), "Describe")["parameters"]["shim_requests"], 100);
}

using ShimOnly = Guest;

TEST_F(ShimOnly, AUserWhoHasHadTheirShareOfTheDaemonWaitsAndIsStillLimited) {
  start(R"({"cgroup": "/test/*", "limits": {"ah": 5}})");
  Puppet neighbour = job("/test/neighbour", kBob);
  Puppet spinner = job("/test/spinner", kAlice);
  spinner.must("make ah 5");
  constexpr long kBatch = 100;
  long refusals = 0;
  const auto spin = [&] {
    EXPECT_EQ(spinner(fmt::format("churn ah {}", kBatch)), refused_after(0));
    refusals += kBatch;
    return count_lines(daemon_.log(), "has had their share") != 0;
  };
  ASSERT_TRUE(eventually(spin));
  spin();
  EXPECT_EQ(figure("/test/spinner", "ah", "refused"), refusals);
  EXPECT_EQ(neighbour("make ah 9"), refused_after(5));
  EXPECT_EQ(count_lines(daemon_.log(), "has had their share"), 1);
  EXPECT_THAT(daemon_.log(), HasSubstr(fmt::format("user {} has had", kAlice)));
}

TEST_F(Limits, TheLibraryPromisesWhatCanBeMade) {
  const std::string binary = compiled("self_sizing", "rdmacg libibverbs");
  start(R"({"cgroup": "/test", "limits": {"qp": 30}})");
  Puppet neighbour = job("/test/neighbour");
  neighbour.must("make qp 7");
  EXPECT_EQ(run(metered("/test/job", {binary})).out, "23 23\n");
  EXPECT_EQ(run(metered("/test/job", {product_path("bin/rdmactl"), "run", "--limit", "hca_object=12", binary})).out,
            "10 10\n");
  must_run("echo rxe0 hca_object=7 >/sys/fs/cgroup/test/job/rdma.max");
  EXPECT_EQ(run(metered("/test/job", {binary})).out, "5 5\n");
}

}  // namespace
}  // namespace rdmacg::test
