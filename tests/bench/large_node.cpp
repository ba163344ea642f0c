// A large job that starts and ends, and a small one beside reports on a large node.
#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/bench/rig.h"

namespace rdmacg::bench {
namespace {

using test::Daemon;

constexpr uid_t kNobody = 65534;
constexpr int kMrsForEachRank = 5;

struct Launch {
  double start_time = 0;
  double end_time = 0;  // the daemon's CPU time
  double admitted = 0;
  double failed_opens = 0;
};

Launch launch(int ranks) {
  Daemon daemon(policy_of({{"/", fmt::format(R"({{"mr": {}}})", kMrsForEachRank * ranks)}}), standin_env());
  daemon.start();
  Job job(job_env(daemon), "", kNobody);
  Launch result{.start_time = job(fmt::format("ranks mlx5_0 {}", ranks))};
  result.admitted = job("tally admitted");
  result.failed_opens = job("tally failed");
  result.end_time = cpu_time_of(daemon.pid(), [&] {
    job("dismiss");
    test::eventually([&] { return test::call(daemon.runtime_dir(), "Describe")["parameters"]["contexts"] == 0; });
  });
  return result;
}

// A daemon with many limited cgroups on eight devices, and one job that asks it for credit.
class Reported {
 public:
  Reported(const Cgroups& cgroups, const std::string& sysfs)
      : daemon_(policy_of({{"/", std::string(kRoomyLimits)}, {cgroups.path() + "/job_*", R"({"qp": 1000})"}}),
                standin_env(sysfs)) {
    daemon_.start();
    job_.emplace(job_env(daemon_));
    (*job_)("open rxe0 1");
    (*job_)("hold mr 16");
    static_cast<void>(longest_wait({"metrics"}));  // it has found every cgroup by then
  }

  double longest_wait(const std::vector<std::string>& command) {
    (*job_)("watch");
    daemon_.ctl(command);
    return (*job_)("longest");
  }

 private:
  Daemon daemon_;
  std::optional<Job> job_;
};

}  // namespace

void measure_ranks() {
  raise_descriptor_limit();
  std::map<int, std::vector<Launch>> launches;
  const auto timed = [&](int ranks) { return launches[ranks].emplace_back(launch(ranks)).start_time; };
  compare(
      {"1,000 ranks start, with 8 contexts each", "100 ranks", 5, 12}, [&] { return timed(1000); },
      [&] { return timed(100); });
  std::map<int, std::size_t> next;
  const auto ending = [&](int ranks) { return launches[ranks].at(next[ranks]++).end_time; };
  compare(
      {"The daemon's CPU time as they end", "100 ranks", 5, 12}, [&] { return ending(1000); },
      [&] { return ending(100); });

  const auto is_right = [](const Launch& each) {
    return each.admitted == 1000 * kMrsForEachRank && each.failed_opens == 0;
  };
  const auto wrong = std::ranges::find_if_not(launches[1000], is_right);
  const Launch shown = wrong == launches[1000].end() ? launches[1000].back() : *wrong;
  print_row("MRs that they get under a limit of 5,000", "",
            fmt::format("{} in {}", shown.admitted, duration_text(shown.start_time)),
            fmt::format("{} failed opens", shown.failed_opens), "exact, no failed open", is_right(shown));
}

void measure_waits() {
  const test::TempDir sysfs;
  make_eight_devices(sysfs.path());
  Cgroups few("few");
  Cgroups many("many");
  for (int i = 0; i < 15'000; ++i) {
    many.make(fmt::format("/job_{}", i));
    if (i % 10 == 0) few.make(fmt::format("/job_{}", i));
  }
  const std::vector<std::vector<std::string>> commands{
      {"metrics"}, {"ps"}, {"audit"}, {"doctor"}, {"reload"}, {"set", "--save", "/", "cq=99"}, {"why"}, {"history"}};
  const auto worst = [&](Reported& node) {
    double longest = 0;
    for (const auto& command : commands) longest = std::max(longest, node.longest_wait(command));
    return longest;
  };
  Reported small(few, sysfs.path());
  Reported large(many, sysfs.path());
  compare(
      {"The longest wait for a grant during any one command, with 15,000 limited cgroups on 8 devices", "1,500 cgroups",
       11, 2},
      [&] { return worst(large); }, [&] { return worst(small); });
}

}  // namespace rdmacg::bench
