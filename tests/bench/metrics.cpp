// `rdmactl metrics` on a large node, beside release 0.1.0.
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/bench/rig.h"

namespace rdmacg::bench {
namespace {

using test::Daemon;

constexpr int kCgroups = 10'000;
constexpr int kDevices = 8;

// One release's daemon, and the runs of its rdmactl.
class Scraper {
 public:
  Scraper(test::Builds builds, std::string rdmactl, const std::string& policy, const test::Environment& env)
      : daemon_(policy, env), rdmactl_(std::move(rdmactl)) {
    daemon_.use(builds);
    daemon_.start();
  }

  double time() {
    const std::string file = daemon_.state_dir() + "/rdmacg.prom";
    const double time = elapsed(CLOCK_MONOTONIC, [&] {
      const test::Subprocess scrape({.argv = {rdmactl_, "metrics", "--output", file}, .env = daemon_.env()});
      // The C library's waitid does not report the peak memory, and its wait4 cannot leave the child to its owner.
      siginfo_t ending{};
      rusage usage{};
      syscall(SYS_waitid, P_PID, scrape.pid(), &ending, WEXITED | WNOWAIT, &usage);
      if (ending.si_status != 0) throw std::runtime_error("rdmactl metrics failed: " + scrape.err());
      megabytes_ = std::max(megabytes_, static_cast<double>(usage.ru_maxrss) * 1024 / 1e6);
    });
    const std::string limits = succeeded(test::run({.argv = {"grep", "-c", "^rdmacg_limit{", file}})).out;
    if (std::stol(limits) != kCgroups * kDevices) throw std::runtime_error("rdmactl metrics left out some limits");
    return time;
  }

  [[nodiscard]] double megabytes() const { return megabytes_; }

 private:
  Daemon daemon_;
  std::string rdmactl_;
  double megabytes_ = 0;
};

}  // namespace

void measure_metrics() {
  const test::TempDir sysfs;
  make_eight_devices(sysfs.path());
  const test::Environment env = standin_env(sysfs.path());
  Cgroups cgroups("metrics");
  for (int i = 0; i < kCgroups; ++i) cgroups.make(fmt::format("/job_{}", i));
  const std::string policy = policy_of({{cgroups.path() + "/job_*", R"({"qp": 1000})"}});

  Scraper today({}, test::product_path("bin/rdmactl"), policy, env);
  Scraper released(test::kAllReleased, test::released_path("bin/rdmactl"), policy, env);
  compare(
      {"`metrics` of 10,000 cgroups with a limit on each of 8 devices", "0.1.0", 3, 0, 10},
      [&] { return today.time(); }, [&] { return released.time(); });
  const double ratio = released.megabytes() / today.megabytes();
  print_row("Its peak memory", "0.1.0",
            fmt::format("{:.0f} MB against {:.0f} MB", today.megabytes(), released.megabytes()),
            fmt::format("{:.1f}x less", ratio), "10x less", ratio >= 10);
}

}  // namespace rdmacg::bench
