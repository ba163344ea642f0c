// One line of policy in place of limits.
#include "base/text.h"
#include "tests/system/connectx.h"
#include "tests/system/installed.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;

// Each of the 4 CPUs has a part of 10 address handles, and the pool has 40.
class Guarantee : public Guest {
 protected:
  static std::string settings(const std::string& guarantee) {
    return fmt::format(
        R"("node_cpus": 4, "devices": [{{"device": "rxe0", "capacity": {{"ah": 80}}}}, {{"device": "rxe0", {}}}],)",
        guarantee);
  }
  static std::string path_of(int number) { return fmt::format("{}/job_{}", kJobs, number); }

  Puppet job_with(int number, int cpus, uid_t uid = kAlice) {
    ctl({"label", "--job", std::to_string(number), fmt::format("cpus={}", cpus)});
    return job(path_of(number) + "/step_0", uid);
  }

  [[nodiscard]] Json pool() const {
    return daemon_.json({"devices", "--device", "rxe0"})["devices"][0]["resources"]["ah"]["pool"];
  }
  [[nodiscard]] std::string screen(std::vector<std::string> words) const { return daemon_.ctl(std::move(words)).out; }

  const std::string half_ = settings(R"("guarantee": "50%")");
};

TEST_F(Guarantee, AHogTakesThePoolALaterJobGetsItsPartAndEachScreenSaysSo) {
  start("", half_);
  Puppet hog = job_with(1, 1, kBob);
  EXPECT_EQ(hog("make ah 99"), refused_after(50));
  Puppet victim = job_with(2, 2);
  victim.must("make ah 15");
  EXPECT_EQ(figure(path_of(2), "ah", "guarantee"), 20);
  const std::string explained = screen({"explain", "--job", "2"});
  EXPECT_THAT(explained, AllOf(HasSubstr("First to bind: ah on rxe0, with room for 5 more"),
                               ContainsRegex("ah +guarantee +20 +15 +5 "), HasSubstr("40 by job 1")));
  EXPECT_LE(count_lines(explained, ""), 23);
  EXPECT_THAT(screen({"top"}),
              AllOf(ContainsRegex("rxe0 +ah +15 +20 +5 "), HasSubstr("pool has 40 of 40 ah in use: 40 by job 1")));
  EXPECT_EQ(victim("make ah 99"), refused_after(5));
  EXPECT_EQ(job("/test/outside")("make ah"), refused_after(0));
  EXPECT_EQ(kernel_counts(kJobs)[1], 70 + 4);

  EXPECT_THAT(
      screen({"why", "--job", "2"}),
      AllOf(HasSubstr("filled its own guarantee of 20"), HasSubstr("In the pool: 40 by job 1"), HasSubstr("scancel 1"),
            HasSubstr("lend it the 10 kept for idle CPUs, as root: rdmactl set --job 2 all=max")));
  EXPECT_THAT(screen({"metrics"}), AllOf(ContainsRegex(R"(rdmacg_guarantee\{[^}]*job_id="2"[^}]*resource="ah"\} 20)"),
                                         HasSubstr(R"(rdmacg_pool_usage{device="rxe0",resource="ah"} 40)")));
  EXPECT_THAT(daemon_.ctl({"set", "--job", "2", "all=max"}).err,
              AllOf(HasSubstr("it can get 10 more ah"), HasSubstr("scancel 1")));
  EXPECT_EQ(victim("make ah 99"), refused_after(10));
  EXPECT_THAT(screen({"why", "--job", "2"}), Not(HasSubstr("all=max")));
  EXPECT_THAT(screen({"status"}), AllOf(ContainsRegex("ah +50 +10[+] +50 +1"), HasSubstr("with + is a guarantee")));
  EXPECT_THAT(screen({"doctor"}),
              AllOf(Not(HasSubstr("problem")), HasSubstr("warning pool"), HasSubstr("a guarantee in ")));
  ctl({"disable"});
  EXPECT_EQ(victim("make ah 5"), done(5));
}

TEST_F(Guarantee, RacersGetExactlyTheirPartsAndThePoolAlsoAfterARestart) {
  start("", half_);
  std::vector<Puppet> racers;
  for (const int number : {1, 1, 2, 2, 3}) racers.push_back(job_with(number, 1));
  EXPECT_EQ(race_until_refused(racers, "make ah 99"), 70);
  daemon_.stop();
  daemon_.start();
  EXPECT_EQ(race_until_refused(racers, "make ah 99"), 0);
  // The node is oversubscribed now.
  Puppet late = job_with(4, 2);
  EXPECT_EQ(late("make ah 99"), refused_after(10));
  EXPECT_THAT(screen({"explain", "--job", "4"}), HasSubstr("it grows to 20"));
  for (Puppet& racer : racers) racer.must("free ah 99");
  remove_cgroup(path_of(3));
  EXPECT_TRUE(eventually([&] { return figure(path_of(4), "ah", "guarantee") == 20; }));
  EXPECT_EQ(late("make ah 99"), refused_after(50));
}

TEST_F(Guarantee, ItCanBeTriedAndObservedAndBesideAHogItsShortfallIsShownUntilThatHasGone) {
  start("", settings(R"("guarantee": "50%", "mode": "observe")"));
  Puppet hog = job_with(1, 1);
  EXPECT_EQ(hog("make ah 65"), done(65));
  EXPECT_THAT(screen({"why", "--job", "1"}), HasSubstr("the observed guarantee would have refused it"));
  const TempDir folder;
  folder.write("10-try.json", R"({"devices": [{"device": "rxe0", "guarantee": "75%"}]})");
  EXPECT_THAT(screen({"reload", "--dry-run", folder.path("10-try.json")}),
              AllOf(ContainsRegex("job 1 +rxe0 +ah +guarantee +65 +10 +15\n"),
                    HasSubstr("ah 65 on rxe0, with its guarantee and the pool leaving it 35")));

  write_policy("", half_);
  ctl({"reload"});
  EXPECT_EQ(hog("make ah"), refused_after(0));
  EXPECT_EQ(pool()["shortfall"], 15);
  EXPECT_THAT(screen({"doctor"}), HasSubstr("warning pool     the guarantee is short of 15 ah"));
  EXPECT_EQ(job_with(2, 1)("make ah 99"), refused_after(10));
  hog.must("free ah 16");
  EXPECT_EQ(pool()["shortfall"], 0);
  EXPECT_THAT(screen({"doctor"}), Not(HasSubstr("warning pool")));
  EXPECT_EQ(hog("make ah 9"), refused_after(1));
}

TEST_F(Guarantee, OneThatIsLoweredLeavesNoMoreThanTheTableAndOneThatIsRemovedLeavesAll) {
  start("", half_);
  Puppet large = job_with(1, 3);
  large.must("make ah 30");
  write_policy("", settings(R"("guarantee": "10%")"));
  ctl({"reload"});
  Puppet outside = job("/test/outside");
  EXPECT_EQ(outside("make ah 99"), refused_after(50));
  EXPECT_EQ(pool()["size"], 50);
  large.must("free ah 30");
  EXPECT_EQ(outside("make ah 99"), refused_after(22));
  write_policy("");
  ctl({"reload"});
  EXPECT_EQ(outside("make ah 99"), done(99));
}

TEST_F(Guarantee, HeadroomAllowsForIt) {
  start("", R"("node_cpus": 4, "devices": [{"device": "rxe0", "capacity": {"qp": 90}, "guarantee": {"qp": 40}}],)");
  Puppet hog = job_with(1, 1);
  ASSERT_EQ(hog("make qp 99").error, ENOMEM);
  ctl({"label", "--job", "2", "cpus=2"});
  EXPECT_EQ(run(metered(path_of(2), {compiled("self_sizing", "rdmacg libibverbs")})).out, "20 20\n");
}

TEST_F(Guarantee, OnCallOneSeesAUsersTotalAndLimitsEachOfTheirJobs) {
  start();
  std::vector<Puppet> jobs;
  for (const auto& [number, uid] : {std::pair{1, kAlice}, {2, kAlice}, {3, kBob}})
    jobs.emplace_back(job_with(number, 1, uid)).must("make ah 300");
  EXPECT_THAT(screen({"top", "--by", "user"}),
              AllOf(ContainsRegex("2 jobs +1501 +1,2 +rxe0 +ah +600 "), ContainsRegex("1 job +1502 ")));
  ctl({"set", "--user", "1501", "ah=301"});
  for (const int number : {0, 1}) EXPECT_EQ(jobs[number]("make ah 5"), refused_after(1));
  EXPECT_EQ(jobs[2]("make ah 5"), done(5));
  ctl({"unset", "--user", "1501"});
  EXPECT_EQ(jobs[0]("make ah 5"), done(5));

  for (const char* kind : {"qp", "srq", "mr", "fmr", "pd", "cq"}) jobs[0].must(fmt::format("make {} 100", kind));
  const std::string processes = screen({"ps"});
  EXPECT_THAT(processes, AllOf(HasSubstr("srq=100"), HasSubstr("ah=306")));
  for (const std::string_view line : split(processes, "\n")) EXPECT_LE(line.size(), 80) << line;
}

// The firmware has room for 600 queue pairs. Slurm has 2 CPUs, and no GPUs are on the bus.
class KernelSlurmOnConnectX : public Slurm, public ConnectXPanel {
 public:
  static void SetUpTestSuite() { ConnectX::SetUpTestSuite(); }
  static void TearDownTestSuite() { ConnectX::TearDownTestSuite(); }

 protected:
  void start_node(bool constrains_cores) {
    leave_room(connectx::kQp, 600);
    write_file("/etc/rdmacg/policy.json", "{}");
    must_run(rdmactl("reload"));
    // As a site would, but only the table that matters, since the others take minutes.
    const long in_the_kernel = installed_json("devices --device mlx5_0")["devices"][0]["resources"]["qp"]["used"];
    ASSERT_FALSE(
        call("/run/rdmacg", "SetMeasured", {{"device", "mlx5_0"}, {"table", "qp"}, {"size", 600 + in_the_kernel}})
            .contains("error"));
    usable_ = 600 - (600 + in_the_kernel) / 20;
    write_file("/etc/rdmacg/policy.json",
               R"({ "devices": [ { "device": "*", "reserve": { "qp": "5%" }, "guarantee": "50%" } ] })");
    must_run(rdmactl("reload"));
    start_slurm(documented(0), "", documented(0, "text"), constrains_cores);
  }

  void expect_isolation() const {
    const long idle = used(connectx::kQp);
    const long part = usable_ / 2 / 2;
    {
      Puppet leaker = prepared(srun({program("puppet")}), "mlx5_0");
      EXPECT_EQ(leaker("make qp 999"), refused_after(part + usable_ - usable_ / 2));
      Puppet later = prepared(srun({program("puppet")}), "mlx5_0");
      EXPECT_EQ(later("make qp 999"), refused_after(part));
      EXPECT_LE(used(connectx::kQp) - idle, usable_);
      for (Puppet* each : {&leaker, &later}) each->wait();
    }
    Puppet whole = prepared(srun({"-c2", program("puppet")}), "mlx5_0");
    EXPECT_EQ(whole("make qp 999"), refused_after(usable_));
    EXPECT_EQ(used(connectx::kQp) - idle, usable_);
    whole.wait();
  }

  static void expect_only_our_refusals(std::size_t count) {
    const Json events = installed_json("events")["events"];
    EXPECT_EQ(events.size(), count) << events;
    for (const Json& event : events) EXPECT_EQ(text_field(event, "origin"), "guarantee") << event;
  }

  long usable_ = 0;
};

TEST_F(KernelSlurmOnConnectX, OneLineIsolatesJobsAlsoWhileTheDaemonIsStopped) {
  start_node(true);
  EXPECT_THAT(shell(rdmactl("doctor")).out, AllOf(Not(HasSubstr("warning")), Not(HasSubstr("problem"))));
  must_run("systemctl stop rdmacgd.socket rdmacgd");
  expect_isolation();
  must_run("systemctl start rdmacgd");
  expect_only_our_refusals(3);
}

using KernelSlowSlurmOnConnectX = KernelSlurmOnConnectX;

TEST_F(KernelSlowSlurmOnConnectX, ItDoesSoWithTheDaemonAndWithoutConstrainCoresToo) {
  start_node(false);
  expect_isolation();
  write_file("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v2\nConstrainCores=yes\n");
  ASSERT_TRUE(eventually([] { return shell("sinfo -h -p all -o %t").out == "idle\n"; }));
  must_run("systemctl restart test-slurmd");
  expect_isolation();
  expect_only_our_refusals(6);
}

}  // namespace
}  // namespace rdmacg::test
