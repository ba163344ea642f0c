// What an administrator can find out, also after the job has gone.
#include <sys/resource.h>

#include "base/files.h"
#include "base/text.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;

constexpr const char* kTwoQps = R"({"cgroup": "/test/*", "limits": {"qp": 2}})";

class Explain : public Guest {
 protected:
  // Ends the job, and returns what `why` then says of it.
  std::string why_after_the_end(Puppet& puppet, const std::string& cause) {
    EXPECT_EQ(puppet.wait(), 0);
    remove_cgroup("/test/job");
    const Json events = daemon_.json({"why", "/test/job"})["events"];
    EXPECT_EQ(events.size(), 1);
    EXPECT_EQ(events.at(0).at("cause"), cause);
    const Outcome outcome = daemon_.ctl({"why", "--pid", std::to_string(puppet.pid())});
    EXPECT_EQ(outcome.status, 0);
    return outcome.out;
  }

  void refuse_and_end(const std::string& path, std::optional<uid_t> uid = {}) {
    EXPECT_EQ(job(path, uid)("make qp 9"), refused_after(2));
    remove_cgroup(path);
  }

  void expect_to_be_named_for_a_full_table(Puppet& hog) {
    ASSERT_GT(hog("make ah 40000").count, 32000);
    Puppet victim = job("/test/job", kAlice);
    EXPECT_EQ(victim("make ah"), (Answer{0, EINVAL}));
    EXPECT_THAT(why_after_the_end(victim, "device_full"),
                AllOf(HasSubstr("rxe0 has room for 32767 address handles"),
                      HasSubstr(fmt::format("/test/hog of user 1502, most of it in puppet[{}]", hog.pid()))));
    EXPECT_THAT(daemon_.ctl({"why"}, kAlice).out,
                AllOf(HasSubstr("table is full"), HasSubstr("by another user"), Not(HasSubstr("hog"))));
  }
};

TEST_F(Explain, OurLimitWithItsRuleFileAndAncestor) {
  start(R"({"cgroup": "/test", "limits": {"mr": 2}})");
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("make mr 9"), refused_after(2));
  daemon_.stop();
  daemon_.start();
  EXPECT_THAT(why_after_the_end(puppet, "limit"),
              AllOf(HasSubstr("The ancestor /test may hold 2 memory regions"), HasSubstr(daemon_.policy_path() + ":2"),
                    HasSubstr("rdmactl set /test mr=66\n"), HasSubstr("UCX_IB_RCACHE_MAX_REGIONS")));
}

TEST_F(Explain, TheKernelsLimitWhoseEagainBecomesEnomem) {
  start();
  Puppet puppet = shimmed_job("/test/job");
  must_run("echo rxe0 hca_object=4 >/sys/fs/cgroup/test/job/rdma.max");
  EXPECT_EQ(puppet("make mr 9"), refused_after(2));
  EXPECT_EQ(count_lines(puppet.err(), "the kernel refused mr on rxe0"), 1);
  EXPECT_THAT(why_after_the_end(puppet, "kernel_limit"),
              HasSubstr("The rdma.max of /test/job allows hca_object=4 on rxe0"));
}

TEST_F(Explain, Memlock) {
  start();
  Spawn spawn = metered("/test/job", {program("puppet")}, kAlice);
  spawn.before_exec = [] {
    const rlimit small{65536, 65536};
    setrlimit(RLIMIT_MEMLOCK, &small);
  };
  Puppet puppet = prepared(spawn);
  EXPECT_EQ(puppet("make mr 9 32768"), refused_after(2));
  EXPECT_THAT(why_after_the_end(puppet, "memlock"),
              HasSubstr("RLIMIT_MEMLOCK (ulimit -l) is 64K, it had 64K pinned, and 32K more was wanted"));
}

TEST_F(Explain, AFullTableAndWhoHoldsIt) {
  start();
  Puppet hog = job("/test/hog", kBob);
  expect_to_be_named_for_a_full_table(hog);
}

using ExplainShimOnly = Explain;

TEST_F(ExplainShimOnly, AFullTableThatAProcessWithoutTheShimHolds) {
  start();
  Puppet hog = plain_job("/test/hog", kBob);
  expect_to_be_named_for_a_full_table(hog);
}

TEST_F(ExplainShimOnly, HoldersWithoutTheShimAreNamedAfterTheyHaveDaemonized) {
  start();
  const auto unmetered = [&](const std::string& path) {
    // The kernel names a process until somebody has waited for it, which the shell does.
    Spawn spawn = metered(path, {"sh", "-c", "$0; true", program("puppet")}, kBob);
    spawn.env.clear();
    return prepared(spawn);
  };
  Puppet modest = unmetered("/test/modest");
  modest.must("make ah 7");
  const long modest_pid = modest("fork-and-exit").count;
  Puppet hog = unmetered("/test/hog");
  ASSERT_EQ(hog("make ah 40000").count, 32760);
  const long hog_pid = hog("fork-and-exit").count;
  ASSERT_TRUE(eventually([&] { return !modest.running() && !hog.running(); }));

  EXPECT_EQ(job("/test/job", kAlice)("make ah"), (Answer{0, EINVAL}));
  EXPECT_THAT(daemon_.ctl({"why", "/test/job"}).out,
              AllOf(HasSubstr("The device's table is full"),
                    HasSubstr(fmt::format("32760 by /test/hog of user 1502, most of it in puppet[{}]", hog_pid)),
                    HasSubstr(fmt::format(" 7 by /test/modest of user 1502, most of it in puppet[{}]", modest_pid))));
}

TEST_F(Explain, AnObservedLimitThatARequestLeavesAloneComesFromItsRule) {
  start(R"({"cgroup": "/test/*", "mode": "observe", "limits": {"qp": 5, "cq": 5}})");
  cgroup("/test/job");
  ctl({"label", "/test/job", "--request", "qp=max,cq=3"});
  std::set<std::string> origins;
  for (const Json explained = daemon_.json({"explain", "/test/job"});
       const Json& limit : explained["cgroups"][0]["limits"])
    origins.insert(
        fmt::format("{} {} {}", text_field(limit, "resource"), limit["value"].dump(), text_field(limit, "source")));
  EXPECT_THAT(origins, testing::ElementsAre("cq 3 --rdma=cq=3,qp=max", "qp 5 " + daemon_.policy_path() + ":2"));
}

TEST_F(Explain, ARequestThatIsTooLargeIsToldEachDevicesBound) {
  start(R"({"cgroup": "/test/*", "limits": {"qp": 5}, "may_request": {"qp": 600}},
           {"cgroup": "/test/*", "device": "rxe1", "may_request": {"qp": 20}})");
  EXPECT_THAT(daemon_.ctl({"label", cgroup("/test/job"), "--request", "qp=9999999"}).err,
              HasSubstr("the limit is qp=20 on rxe1; qp=600 on rxe0"));
}

TEST_F(Explain, UsersLearnOfTheirOwnJobsOnly) {
  start(kTwoQps);
  refuse_and_end("/test/alice", kAlice);
  refuse_and_end("/test/bob", kBob);
  for (const std::string command : {"why", "events", "history"}) {
    EXPECT_THAT(daemon_.ctl({command}, kAlice).out, AllOf(HasSubstr("/test/alice"), Not(HasSubstr("bob")))) << command;
  }
  const Outcome nosy = daemon_.ctl({"why", "/test/bob"}, kAlice);
  EXPECT_EQ(nosy.status, 1);
  EXPECT_EQ(nosy.out, "");
  EXPECT_EQ(run({{"cat", daemon_.state_dir() + "/history.db"}, {}, "", kAlice, {}}).status, 1);
}

TEST_F(Explain, EndlessRefusalsAreAFewEventsWithAnExactCount) {
  start(R"({"cgroup": "/test/job", "limits": {"pd": 1}})");
  Subprocess follower({{product_path("bin/rdmactl"), "events", "--follow", "--json"}, daemon_.env(), "", {}, {}});
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("churn pd 3000"), refused_after(0));
  EXPECT_EQ(puppet.wait(), 0);
  long followed = 0;
  int messages = 0;
  for (; followed < 3000; ++messages) followed += Json::parse(follower.read_line())["count"].get<long>();
  EXPECT_EQ(followed, 3000);
  EXPECT_LT(messages, 8);
  const Json events = daemon_.json({"events"})["events"];
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(events[0]["count"], 3000);
  const std::string sum = fmt::format(
      "journalctl -o export RDMACG_ID={} RDMACG_RESOURCE=pd | awk -F= '/^RDMACG_COUNT/ {{n += $2}} END {{print n}}'",
      events[0]["id"].dump());
  EXPECT_TRUE(eventually([&] { return must_run(sum) == "3000\n"; }));
}

TEST_F(Explain, HistoryHasHostOwnerTimesPeaksAndRefusals) {
  start(kTwoQps);
  refuse_and_end("/test/job", kAlice);
  const Json record = daemon_.json({"history", "/test/job"})["history"].at(0);
  EXPECT_EQ(record["host"], "node0");
  EXPECT_EQ(record["uid"], kAlice);
  EXPECT_LT(record["started"], record["ended"]);
  Json qp = record["devices"]["rxe0"]["qp"];
  EXPECT_EQ(qp.erase("held_seconds"), 1);
  EXPECT_EQ(
      qp,
      (Json{{"peak", 2}, {"limit", 2}, {"effective_limit", 2}, {"refused", 1}, {"created", 2}, {"held_at_end", 2}}));
}

TEST_F(Explain, AFullDiskStopsNothing) {
  const std::string folders = daemon_.state_dir() + " " + daemon_.runtime_dir();
  must_run(fmt::format("for d in {}; do mkdir -p $d; mount -t tmpfs -o size=256k,mode=755 small $d; done", folders));
  start(kTwoQps);
  refuse_and_end("/test/before");
  EXPECT_EQ(daemon_.json({"history"})["history"].size(), 1);
  shell(fmt::format("for d in {}; do cat /dev/zero >$d/filler; done", folders));
  for (int i = 0; i < 3; ++i) refuse_and_end("/test/during");
  EXPECT_EQ(daemon_.json({"history"})["history"].size(), 4);
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, HasSubstr("disk is full"));
  EXPECT_EQ(daemon_.stop(), 0);
  must_run("umount " + folders);
}

TEST_F(Explain, AHostileNameStaysText) {
  start(kTwoQps);
  const std::string path = "/test/a\"b\\n'; DROP TABLE history;--\x1b[2J\xff\xc2\x9b{}%s";
  const std::string shown = R"(a"b\n'; DROP TABLE history;--\x1b[2J\xff\xc2\x9b{}%s)";
  Puppet puppet = shimmed_job(path);
  EXPECT_EQ(puppet("make qp 9"), refused_after(2));
  EXPECT_THAT(puppet.err(), HasSubstr(shown));
  ctl({"set", path, "ah=1"});
  EXPECT_EQ(puppet("make ah 9"), refused_after(1));

  const TempDir folder;
  ctl({"metrics", "--output", folder.path() + "/rdmacg.prom"});
  must_run(fmt::format("promtool check metrics <{}/rdmacg.prom", folder.path()));
  const std::string metrics = read_value(folder.path() + "/rdmacg.prom");
  EXPECT_THAT(metrics, AllOf(HasSubstr("device=\"rxe0\",resource=\"qp\"} 2\n"),
                             HasSubstr("rdmacg_device_capacity{device=\"rxe0\",resource=\"ah\"} 32767\n"),
                             HasSubstr("DROP TABLE"), Not(HasSubstr("\x1b"))));
  const auto check = [&](const std::string& command) {
    const bool shortens = command != "why";
    EXPECT_THAT(daemon_.ctl({command, shortens ? "--wide" : "/"}).out, HasSubstr(shown)) << command;
    EXPECT_THAT(daemon_.ctl({command}).out, AllOf(Not(HasSubstr("\x1b")), Not(HasSubstr("\xff")))) << command;
    EXPECT_THAT(daemon_.json({command}).dump(), HasSubstr("DROP TABLE")) << command;
  };
  for (const std::string command : {"status", "ps", "top", "why", "events"}) check(command);
  EXPECT_EQ(puppet.wait(), 0);
  remove_cgroup(path);
  check("history");
  EXPECT_THAT(daemon_.log(), AllOf(HasSubstr(shown), Not(HasSubstr("\x1b"))));
}

}  // namespace
}  // namespace rdmacg::test
