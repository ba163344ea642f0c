// `rdmactl metrics` on a large node, beside one of a tenth of that size.
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/bench/rig.h"

namespace rdmacg::bench {
namespace {

using test::Daemon;

constexpr int kDevices = 8;

// A daemon with so many limited cgroups, and the runs of rdmactl.
class Scraper {
 public:
  Scraper(int count, const test::Environment& env)
      : count_(count),
        cgroups_(fmt::format("metrics-{}", count)),
        daemon_(policy_of({{cgroups_.path() + "/job_*", R"({"qp": 1000})"}}), env) {
    for (int i = 0; i < count; ++i) cgroups_.make(fmt::format("/job_{}", i));
    daemon_.start();
  }

  double time() {
    const std::string file = daemon_.state_dir() + "/rdmacg.prom";
    const double time = elapsed(CLOCK_MONOTONIC, [&] {
      const test::Subprocess scrape(
          {.argv = {test::product_path("bin/rdmactl"), "metrics", "--output", file}, .env = daemon_.env()});
      // The C library's waitid does not report the peak memory, and its wait4 cannot leave the child to its owner.
      siginfo_t ending{};
      rusage usage{};
      syscall(SYS_waitid, P_PID, scrape.pid(), &ending, WEXITED | WNOWAIT, &usage);
      if (ending.si_status != 0) throw std::runtime_error("rdmactl metrics failed: " + scrape.err());
      megabytes_ = std::max(megabytes_, static_cast<double>(usage.ru_maxrss) * 1024 / 1e6);
    });
    const std::string limits = succeeded(test::run({.argv = {"grep", "-c", "^rdmacg_limit{", file}})).out;
    if (std::stol(limits) != count_ * kDevices) throw std::runtime_error("rdmactl metrics left out some limits");
    return time;
  }

  [[nodiscard]] double megabytes() const { return megabytes_; }

 private:
  int count_;
  Cgroups cgroups_;
  Daemon daemon_;
  double megabytes_ = 0;
};

}  // namespace

void measure_metrics() {
  const test::TempDir sysfs;
  make_eight_devices(sysfs.path());
  const test::Environment env = standin_env(sysfs.path());
  Scraper small(1000, env);
  Scraper large(10'000, env);
  compare(
      {"`metrics` of 10,000 cgroups with a limit on each of 8 devices", "1,000 cgroups", 3, 12},
      [&] { return large.time(); }, [&] { return small.time(); });
  print_row("Its peak memory", "", "", fmt::format("{:.0f} MB", large.megabytes()), "", true);
}

}  // namespace rdmacg::bench
