// A real kernel with Soft-RoCE, as scripts/vm sets it up.
#include <cmath>

#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/bench/rig.h"

namespace rdmacg::bench {
namespace {

using test::Daemon;

std::map<std::string, double> trace_send_latency(const test::Environment& env, int iterations) {
  const std::string port = std::to_string(20000 + getpid() % 10000);
  std::vector<std::string> argv{"ib_send_lat", "-d", "rxe0", "-x", "1",
                                "-F",          "-p", port,   "-n", std::to_string(iterations)};
  test::Subprocess server({.argv = argv});
  test::eventually([&] { return !server.running() || !test::shell("ss -Hltn sport = :" + port).out.empty(); });
  argv.emplace_back("192.0.2.1");
  auto counts = count_system_calls(env, argv);
  succeeded({server.wait(), server.out(), server.err()});
  return counts;
}

}  // namespace

void measure_real_verbs() {
  Daemon daemon(roomy_policy());
  daemon.start();
  const Cgroups cgroup("verbs");
  const auto cap = [&] { return write_value(cgroup.folder() + "/rdma.max", "rxe0 hca_object=1000000").has_value(); };
  if (!cap() && !(write_value(cgroup.folder() + "/../cgroup.subtree_control", "+rdma") && cap())) {
    throw std::runtime_error("cannot put the job under the kernel's rdma controller");
  }
  Job job(daemon.shim_env(), cgroup.folder());
  job("open rxe0 1");
  for (const auto& [kind, name, count, at_most] :
       {std::tuple{"qp", "QP", 20, 1.03}, {"mr", "MR", 100, 0}, {"ah", "AH", 100, 1.03}}) {
    job(fmt::format("hold {} 1", kind));
    const std::string pairs = fmt::format("pairs of {}", count);
    compare(
        {fmt::format("{} create and destroy", name), "no shim, under the kernel's controller", 401, at_most},
        [&] { return job(pairs); }, [&] { return job("unmetered " + pairs); });
  }
}

// Two runs of different lengths set up alike, so what differs between them is posting and polling.
void measure_data_path() {
  constexpr int kShort = 50;
  constexpr int kMore = 200;
  Daemon daemon(roomy_policy());
  daemon.start();
  const auto per_iteration = [](const test::Environment& env) {
    auto shorter = trace_send_latency(env, kShort);
    auto longer = trace_send_latency(env, kShort + kMore);
    return std::pair((longer["total"] - shorter["total"]) / kMore, longer["ioctl"] - shorter["ioctl"]);
  };
  const auto [calls, ioctls] = per_iteration(daemon.shim_env());
  const double plain_calls = per_iteration({}).first;
  print_row("Posting and polling (`ib_send_lat`)", "no shim",
            fmt::format("{:.2f} against {:.2f} system calls per iteration", calls, plain_calls),
            fmt::format("{:.2f} added; {} ioctls", calls - plain_calls, ioctls), "none added; shim not entered",
            std::abs(calls - plain_calls) < 0.05 && ioctls == 0);
}

void measure_status() {
  Daemon daemon(roomy_policy());
  daemon.start();
  Job job(daemon.shim_env());
  job("open rxe0 1");
  job("hold qp 10000");
  job("hold mr 10000");
  compare(
      {"`rdmactl status` with 10,000 QPs and 10,000 MRs", "`rdma res show qp` and `mr`", 3, 0, 10},
      [&] { return elapsed(CLOCK_MONOTONIC, [&] { succeeded(daemon.ctl({"status"})); }); },
      [] { return elapsed(CLOCK_MONOTONIC, [] { succeeded(test::shell("rdma res show qp && rdma res show mr")); }); });
}

}  // namespace rdmacg::bench
