// What the shim costs a program, on the host.
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/bench/rig.h"

namespace rdmacg::bench {
namespace {

using test::Daemon;

// CPU time from exec to exit. Unlike fork, posix_spawn copies nothing of ours for the child to tear down.
double run_plain(const std::string& preload, std::string ioctls) {
  std::string program = PLAIN;
  std::string variable = "LD_PRELOAD=" + preload;
  const std::array<char*, 3> argv{program.data(), ioctls.data(), nullptr};
  const std::array<char*, 2> env{variable.data(), nullptr};
  pid_t pid = 0;
  int status = 0;
  rusage usage{};
  if (posix_spawn(&pid, PLAIN, nullptr, nullptr, argv.data(), env.data()) != 0 ||
      wait4(pid, &status, 0, &usage) != pid || status != 0) {
    throw std::runtime_error("cannot run " PLAIN);
  }
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1e9 +
         static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e3;
}

}  // namespace

void measure_charging() {
  Daemon daemon(roomy_policy(), standin_env());
  daemon.start();
  const auto holding = [&](std::initializer_list<const char*> pools) {
    test::Environment env = job_env(daemon);
    env["STANDIN_UNSHARED"] = "1";
    Job job(env);
    job("open mlx5_0 1");
    for (const char* pool : pools) job(fmt::format("hold {}", pool));
    return job;
  };
  Job pds = holding({"pd 16"});
  Job few = holding({"mr 16"});
  Job two = holding({"mr 16", "mr 16"});
  Job beside = holding({"mr 100000", "mr 16"});
  Job many = holding({"mr 100000"});
  const std::string pairs = "pairs of 2000";
  const Measure pair = [&] { return few.shim_cost(pairs); };
  const Measure two_ioctls = [&] { return 2 * few("empty ioctls 2000"); };

  compare(
      {"Shim's cost per PD create and destroy", "two empty ioctls", 401, 0.3}, [&] { return pds.shim_cost(pairs); },
      two_ioctls);
  compare({"Shim's cost per MR create and destroy", "two empty ioctls", 401, 0.3}, pair, two_ioctls);
  compare({"The same", "asking the daemon for each create", 201, 0, 100}, pair, [&] { return few("asking for 50"); });
  compare(
      {"The same, beside 100,000 live MRs", "few objects", 201, 2}, [&] { return beside.shim_cost(pairs); }, pair);
  compare(
      {"The same, at random among those 100,000", "few objects", 201}, [&] { return many.shim_cost(pairs); }, pair);
  compare(
      {"The same, two threads on one context", "one thread", 101}, [&] { return two.shim_cost("threads of 1000"); },
      pair);
}

void measure_bystanders() {
  const std::string shim = test::product_path("lib/librdmacg-shim.so");
  compare(
      {"Start-up of a program without RDMA", "an empty preloaded library", 1001, 1.05},
      [&] { return run_plain(shim, "0"); }, [] { return run_plain(EMPTY_LIBRARY, "0"); });
  compare(
      {"Its loop of 50,000 ioctls", "an empty preloaded library", 101, 1.05}, [&] { return run_plain(shim, "50000"); },
      [] { return run_plain(EMPTY_LIBRARY, "50000"); });
}

void measure_opening() {
  constexpr int kOpens = 200;
  Daemon daemon(roomy_policy(), standin_env());
  daemon.start();
  // The shim receives nothing but replies.
  const double trips =
      count_system_calls(job_env(daemon), {JOB}, fmt::format("opens mlx5_0 {}", kOpens))["recvfrom"] / kOpens;
  print_row("Opening and closing a context", "", "", fmt::format("{:.2f} round trips", trips), "one round trip",
            trips == 1);

  Job job(job_env(daemon));
  const std::string opens = "opens mlx5_0 5";
  compare(
      {"The time that rdmacg adds to that", "the same without the shim", 401}, [&] { return job.shim_cost(opens); },
      [&] { return job("unmetered " + opens); });
}

}  // namespace rdmacg::bench
