// Running a node: reloads, capacities, the history's file and doctor, where no cgroup needs to be made.
#include <filesystem>

#include "base/files.h"
#include "tests/host/fixture.h"
#include "tests/support/history_files.h"
#include "tests/support/interface_check.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class Node : public HostTest {
 protected:
  Node() : HostTest("rxe0") {}

  Puppet prepared_job() {
    Puppet job = open_job();
    job.must("prepare");
    return job;
  }

  std::size_t events_after_a_restart() {
    EXPECT_EQ(daemon_.stop(), 0);
    daemon_.start();
    return daemon_.json({"events"})["events"].size();
  }

  const std::string history_ = daemon_.state_dir() + "/history.db";
};

TEST_F(Node, AReloadIsAllOrNothing) {
  start_daemon(R"("ah": 2)");
  Puppet job = prepared_job();
  daemon_.write_policy(
      "{\"rules\": [{\"cgroup\": \"/\", \"limits\": {\"ah\": 9}},\n{\"cgroup\": \"/\", \"limts\": {}}]}");
  const Outcome bad = daemon_.ctl({"reload"});
  EXPECT_EQ(bad.status, 1);
  EXPECT_THAT(bad.err, HasSubstr(R"(policy.json:2:17: unknown key "limts" in a rule; did you mean "limits"?)"));
  EXPECT_EQ(job("make ah 9"), refused_after(2));

  daemon_.write_policy(R"({"rules": [{"cgroup": "/", "limits": {"ah": 3}}]})");
  daemon_.signal(SIGHUP);
  ASSERT_TRUE(eventually([&] { return usage("ah", "limit") == 3; }));
  EXPECT_EQ(job("make ah 9"), refused_after(1));
}

TEST_F(Node, APercentageIsOfThePolicysCapacity) {
  start_daemon();
  Puppet job = prepared_job();
  for (const auto& [capacity, room] : {std::pair{200, 20}, {300, 10}}) {
    daemon_.write_policy(fmt::format(R"({{"devices": [{{"device": "rxe*", "capacity": {{"ah": {}}}}}],
                                         "rules": [{{"cgroup": "/", "limits": {{"ah": "10%"}}}}]}})",
                                     capacity));
    ASSERT_EQ(daemon_.ctl({"reload"}).status, 0);
    EXPECT_EQ(job("make ah 99"), refused_after(room));
  }
}

TEST_F(Node, UseThatFellIsNotCalledALeak) {
  start_daemon(R"("mr": 20)");
  Puppet job = prepared_job();
  job.must("churn mr 5");
  EXPECT_EQ(job("make mr 99"), refused_after(20));
  EXPECT_THAT(daemon_.ctl({"why"}).out, AllOf(HasSubstr("holds 20 of 20"), Not(HasSubstr("rose"))));
}

TEST_F(Node, ADamagedHistoryStopsNothingAndIsLeftAsItIs) {
  const std::string junk(8192, 'x');
  write_file(history_, junk);
  start_daemon(R"("qp": 2)");
  EXPECT_EQ(prepared_job()("make qp 9"), refused_after(2));
  EXPECT_THAT(daemon_.ctl({"why"}).out, HasSubstr("holds 2 of 2"));
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, HasSubstr("history.db: file is not a database"));
  EXPECT_EQ(read_file(history_), junk);

  std::filesystem::rename(history_, history_ + ".damaged");
  EXPECT_EQ(prepared_job()("make qp 9"), refused_after(2));
  EXPECT_EQ(daemon_.json({"events"})["events"].size(), 2);
  EXPECT_EQ(events_after_a_restart(), 2);
}

TEST_F(Node, AReadersLockOnTheHistoryLosesNoRecord) {
  start_daemon(R"("qp": 2)");
  EXPECT_THAT(daemon_.json({"events"})["events"], IsEmpty());
  SqlSession reader(history_);
  reader("BEGIN; SELECT count(*) FROM events");
  EXPECT_EQ(prepared_job()("make qp 9"), refused_after(2));
  EXPECT_EQ(events_after_a_restart(), 1);
}

TEST_F(Node, TheCeilingsThatAReleaseStoredAreKnownAgain) {
  write_file(daemon_.state_dir() + "/ceilings.json", read_value(RELEASED_FILES "/0.3.0/ceilings.json"));
  start_daemon();
  EXPECT_EQ(daemon_.json({"devices", "--device", "mlx5_0"})["devices"][0]["resources"]["ah"]["ceiling"], 40000);
}

TEST_F(Node, AMeasuredSizeOutlastsARestartAndYieldsToThePolicy) {
  const auto qp = [&] { return daemon_.json({"devices", "--device", "mlx5_0"})["devices"][0]["resources"]["qp"]; };
  const auto restart = [&] {
    daemon_.stop();
    daemon_.start();
  };
  start_daemon(R"("qp": "10%")");
  const Json measured{{"device", "mlx5_0"}, {"table", "qp"}, {"size", 600}};
  EXPECT_FALSE(call(daemon_.runtime_dir(), "SetMeasured", measured).contains("error"));
  restart();
  EXPECT_EQ(qp()["capacity_from"], "measured");
  EXPECT_EQ(daemon_.usage("/", "mlx5_0", "qp")["limit"], 60);

  daemon_.write_policy(R"({"devices": [{"device": "*", "capacity": {"qp": 700}}]})");
  restart();
  EXPECT_EQ(qp()["capacity_from"], "policy");
  EXPECT_EQ(qp()["capacity"], 700);

  daemon_.write_policy("{}");
  write_file(daemon_.state_dir() + "/capacities.json", R"({"format": 1, "models": {"m": {"qp": {"size": -1}}}})");
  restart();
  EXPECT_EQ(qp()["capacity_from"], "advertised");
  EXPECT_THAT(daemon_.log(), HasSubstr("capacities.json is ignored: a size is no count"));
}

TEST_F(Node, WhyNamesANewLimitUntilTheOldOneHasBeenRaised) {
  start_daemon(R"("qp": 2)");
  Puppet job = prepared_job();
  EXPECT_EQ(job("make qp 9"), refused_after(2));
  EXPECT_THAT(daemon_.ctl({"why"}).out, HasSubstr("rdmactl set / qp=66"));
  EXPECT_EQ(daemon_.ctl({"set", "/", "qp=max"}).status, 0);
  EXPECT_THAT(daemon_.ctl({"why"}).out, AllOf(HasSubstr("It has been raised since"), Not(HasSubstr("rdmactl set"))));
}

TEST_F(Node, DoctorSaysHowToMendWhatItFinds) {
  const Outcome absent = daemon_.ctl({"doctor"});
  EXPECT_EQ(absent.status, 1);
  EXPECT_THAT(absent.out, HasSubstr("systemctl enable --now rdmacgd"));

  start_daemon();
  daemon_.write_policy(R"({"rules": [{"cgroup": "/tset/*", "device": "efa_*", "limits": {"qp": 1}}]})");
  ASSERT_EQ(daemon_.ctl({"reload"}).status, 0);
  const Outcome present = daemon_.ctl({"doctor"});
  EXPECT_EQ(present.status, 0) << present.out;
  EXPECT_THAT(present.out, AllOf(HasSubstr("rxe0"), HasSubstr("policy.json:1 matches no cgroup"),
                                 HasSubstr("no device matches efa_*")));
  daemon_.write_policy("{");
  EXPECT_EQ(daemon_.ctl({"doctor"}).status, 1);
}

TEST_F(Node, ExplainPutsFirstTheLimitThatWillBindFirst) {
  start_daemon(R"("pd": 10, "cq": 4)");
  Puppet job = open_job();
  job.must("create pd 8");
  EXPECT_THAT(daemon_.ctl({"explain", "/"}).out,
              AllOf(HasSubstr("First to bind: pd on rxe0, with room for 2 more under a limit of 10."),
                    testing::ContainsRegex("rxe0 +pd +limit +10 +8 +2 .*policy.json:1")));
}

TEST(InterfaceCheck, FindsEachKindOfFault) {
  InterfaceCheck check("type Part (n: int, s: ?string)\n# method Not()\nmethod Get(in: int) -> (\n parts: []Part\n)");
  const auto faults = [&](const char* parts) {
    return check.faults("Get", {{"parameters", {{"parts", Json::parse(parts)}}}});
  };
  EXPECT_THAT(faults(R"([{"n": 1}, {"n": 2, "s": null}])"), IsEmpty());
  EXPECT_THAT(check.unseen(), ElementsAre("Part.s"));
  EXPECT_THAT(faults("null"), ElementsAre("Get.parts is null, and no []Part"));
  EXPECT_THAT(faults(R"([{"s": 1, "t": 1}])"),
              ElementsAre("Get.parts[0].n is null, and no int", "Get.parts[0].s is 1, and no string",
                          "Get.parts[0].t is not declared"));
  EXPECT_THAT(faults(R"([{"n": 18446744073709551615}])"), testing::SizeIs(1));
}

}  // namespace
}  // namespace rdmacg::test
