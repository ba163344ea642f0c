// Prints the table of docs/performance.md, which also gives the method. Usage: bench [guest] [PART...]
#include <spawn.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/files.h"
#include "base/text.h"
#include "host/cgroups.h"
#include "tests/support/product.h"

namespace rdmacg::bench {
namespace {

using namespace std::chrono_literals;
using test::Daemon;
using Measure = std::function<double()>;

// Far above what any benchmark uses, so that leases are in play and nothing is refused.
constexpr std::string_view kRoomyLimits =
    R"({"qp": 1000000, "mr": 1000000, "ah": 1000000, "pd": 1000000, "other": 1000000, "hca_object": 4000000, "mr_mem": "1T"})";

std::string policy_of(const std::vector<std::pair<std::string, std::string>>& rules) {
  Json list = Json::array();
  for (const auto& [cgroup, limits] : rules) list.push_back({{"cgroup", cgroup}, {"limits", Json::parse(limits)}});
  return to_text({{"version", 1}, {"rules", list}});
}

std::string roomy_policy() { return policy_of({{"/", std::string(kRoomyLimits)}}); }

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values.at(std::lround(share * static_cast<double>(values.size() - 1)));
}

std::string three_digits(double value) {
  const double size = std::abs(value);
  return fmt::format("{:.{}f}", value, size >= 100 ? 0 : size >= 10 ? 1 : 2);
}

std::string duration_text(double ns) {
  if (ns >= 1e9) return three_digits(ns / 1e9) + " s";
  if (ns >= 1e6) return three_digits(ns / 1e6) + " ms";
  return ns >= 1e3 ? three_digits(ns / 1e3) + " µs" : three_digits(ns) + " ns";
}

void print_row(std::string_view what, std::string_view against, std::string_view figures, std::string_view result,
               std::string_view target, bool holds) {
  fmt::print("| {} | {} | {} | {} | {} | {} |\n", what, against, figures, result, target, holds ? "yes" : "**no**");
  std::fflush(stdout);
}

struct Row {
  std::string_view what;
  std::string_view against;
  int rounds;
  double at_most = 0;
  double times_less = 0;  // for a target that is put the other way round
};

// Each round measures both sides, in alternating order, so that drift and other load hit them alike.
void compare(const Row& row, const Measure& subject, const Measure& baseline) {
  std::vector<double> subjects;
  std::vector<double> baselines;
  std::vector<double> ratios;
  subject();
  baseline();
  for (int round = 0; round < row.rounds; ++round) {
    if (round % 2 == 0) subjects.push_back(subject());
    baselines.push_back(baseline());
    if (round % 2 != 0) subjects.push_back(subject());
    ratios.push_back(row.times_less != 0 ? baselines.back() / subjects.back() : subjects.back() / baselines.back());
  }
  const double ratio = quantile(ratios, 0.5);
  const auto text = [&](double share) {
    return ratio < 2 ? fmt::format("{:.3f}", quantile(ratios, share)) : three_digits(quantile(ratios, share));
  };
  print_row(
      row.what, row.against,
      fmt::format("{} against {}", duration_text(quantile(subjects, 0.5)), duration_text(quantile(baselines, 0.5))),
      fmt::format("{}x{} ({} to {})", text(0.5), row.times_less != 0 ? " less" : "", text(0.25), text(0.75)),
      row.times_less != 0 ? fmt::format("{}x less", row.times_less) : fmt::format("at most {}x", row.at_most),
      row.times_less != 0 ? ratio >= row.times_less : ratio <= row.at_most);
}

double elapsed(clockid_t clock, const std::function<void()>& work) {
  timespec start{};
  timespec end{};
  clock_gettime(clock, &start);
  work();
  clock_gettime(clock, &end);
  return static_cast<double>(end.tv_sec - start.tv_sec) * 1e9 + static_cast<double>(end.tv_nsec - start.tv_nsec);
}

test::Outcome succeeded(test::Outcome outcome) {
  if (outcome.status != 0) throw std::runtime_error("a command failed: " + outcome.out + outcome.err);
  return outcome;
}

// A running job.cpp.
class Job {
 public:
  explicit Job(const test::Environment& env, const std::string& cgroup_dir = {})
      : process_({.argv = {JOB}, .env = env, .cgroup_dir = cgroup_dir}) {}

  double operator()(std::string_view command) {
    process_.write_line(command);
    return std::stod(process_.read_line());
  }

  // What the shim adds to a command. A negative answer is a spoilt measurement.
  double shim_cost(const std::string& command) {
    for (int attempt = 0; attempt < 500; ++attempt) {
      metered_first_ = !metered_first_;
      const double first = (*this)(metered_first_ ? command : "unmetered " + command);
      const double second = (*this)(metered_first_ ? "unmetered " + command : command);
      if (first >= 0 && second >= 0) return metered_first_ ? first - second : second - first;
    }
    throw std::runtime_error("the machine is too busy to run two threads at once");
  }

 private:
  test::Subprocess process_;
  bool metered_first_ = false;
};

// Removes the cgroups that it made, which must be empty by then.
class Cgroups {
 public:
  explicit Cgroups(std::string_view name) : path_(fmt::format("/rdmacg-bench-{}-{}", getpid(), name)) { make(""); }
  Cgroups(const Cgroups&) = delete;
  Cgroups& operator=(const Cgroups&) = delete;
  ~Cgroups() {
    std::for_each(made_.rbegin(), made_.rend(), [](const std::string& folder) { rmdir(folder.c_str()); });
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::string& folder() const { return made_.front(); }

  std::string make(const std::string& below) {
    static const std::string kMount = host::Hierarchy::find("unified").value().mount();
    std::string folder = kMount + path_ + below;
    if (mkdir(folder.c_str(), 0755) != 0) throw std::runtime_error(system_failure("cannot make {}", folder).value());
    made_.push_back(folder);
    return folder;
  }

 private:
  std::string path_;
  std::vector<std::string> made_;
};

// How often a command made each system call.
std::map<std::string, double> count_system_calls(const test::Environment& env, const std::vector<std::string>& command,
                                                 const std::string& input = {}) {
  const test::TempDir folder;
  const std::string summary = folder.path() + "/summary";
  std::vector<std::string> argv{"strace", "-f", "-c", "-U", "calls,name", "-o", summary};
  for (const auto& [name, value] : env) argv.push_back(fmt::format("-E{}={}", name, value));
  argv.insert(argv.end(), command.begin(), command.end());
  test::Subprocess traced({.argv = argv});
  if (!input.empty()) traced.write_line(input);
  succeeded({traced.wait(), traced.out(), traced.err()});

  std::map<std::string, double> counts;
  const std::string text = read_value(summary);
  for (const std::string_view line : split(text, "\n")) {
    const auto words = split(line, " ");
    if (const auto calls = parse_number<long>(words.at(0)))
      counts[std::string(words.at(1))] = static_cast<double>(*calls);
  }
  return counts;
}

// The host: the real provider, shim and daemon over the stand-in for the kernel.

test::Environment standin_env() { return {{"SYSFS_PATH", STANDIN_SYSFS}, {"LD_PRELOAD", STANDIN_LIBRARY}}; }

test::Environment job_env(const Daemon& daemon) {
  test::Environment env = daemon.shim_env();
  env["LD_PRELOAD"] += ":" STANDIN_LIBRARY;
  env["SYSFS_PATH"] = STANDIN_SYSFS;
  return env;
}

void measure_charging() {
  Daemon daemon(roomy_policy(), standin_env());
  daemon.start();
  const auto holding = [&](std::initializer_list<const char*> pools) {
    Job job(job_env(daemon));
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
      {"The same, at random among those 100,000", "few objects", 201, 2}, [&] { return many.shim_cost(pairs); }, pair);
  compare(
      {"The same, two threads on one context", "one thread", 101, 2}, [&] { return two.shim_cost("threads of 1000"); },
      pair);
}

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
  Job job(job_env(daemon));
  std::vector<double> added;
  std::generate_n(std::back_inserter(added), 201, [&] { return job.shim_cost("opens mlx5_0 5"); });
  print_row("Opening and closing a context", "no shim",
            fmt::format("{} more ({} to {})", duration_text(quantile(added, 0.5)), duration_text(quantile(added, 0.25)),
                        duration_text(quantile(added, 0.75))),
            fmt::format("{:.2f} round trips", trips), "one round trip", trips == 1);
}

// A daemon and its jobs: one in each cgroup, with four contexts that hold a PD each. Their common parent
// allows not one PD more, so that a refusal recalls every lease.
class Fleet {
 public:
  Fleet(std::string_view name, int cgroups, int rule_count) : cgroups_(name), daemon_("", standin_env()) {
    constexpr int kContextsEach = 4;
    std::vector<std::pair<std::string, std::string>> rules{
        {cgroups_.path(), fmt::format(R"({{"pd": {}, "mr": 1000000}})", cgroups * kContextsEach)},
        {cgroups_.path() + "/job_*", std::string(kRoomyLimits)}};
    while (std::ssize(rules) < rule_count) {
      rules.emplace_back(fmt::format("{}/job_{}", cgroups_.path(), rules.size()),
                         fmt::format(R"({{"qp": {}}})", rules.size()));
    }
    daemon_.write_policy(policy_of(rules));
    daemon_.start();
    // All at once: joining a cgroup waits for a grace period in the kernel, which they then share.
    for (int i = 0; i < cgroups; ++i) jobs_.emplace_back(job_env(daemon_), cgroups_.make(fmt::format("/job_{}", i)));
    for (Job& job : jobs_) job(fmt::format("open rxe0 {}", kContextsEach));
    jobs_.front()("hold mr 16");
    if (test::call(daemon_.runtime_dir(), "Describe")["parameters"]["contexts"] != cgroups * kContextsEach) {
      throw std::runtime_error("the daemon did not take every context (see: ulimit -Hn)");
    }
  }
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  // The daemon goes first, or it would write up the end of every job.
  ~Fleet() { kill(daemon_.pid(), SIGKILL); }

  double grant() {
    return daemon_time([&] { jobs_.front()("asking for 100"); }) / 100;
  }
  double refusal() {
    return daemon_time([&] { jobs_.front()("refusals of 20"); }) / 20;
  }
  double status() {
    return daemon_time([&] { test::call(daemon_.runtime_dir(), "Status"); });
  }

  // A number from the status file of the daemon, or of a thread below it.
  [[nodiscard]] long field(std::string_view label, const std::string& below = "") const {
    const std::string text = read_value(fmt::format("/proc/{}/{}status", daemon_.pid(), below));
    return std::stol(text.substr(text.find(fmt::format("\n{}:", label)) + label.size() + 2));
  }

  [[nodiscard]] long times_scheduled() const {
    long total = 0;
    for (const std::string& thread : list_folder(fmt::format("/proc/{}/task", daemon_.pid()))) {
      for (const char* label : {"voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"})
        total += field(label, "task/" + thread + "/");
    }
    return total;
  }

 private:
  double daemon_time(const std::function<void()>& work) {
    clockid_t clock = 0;
    clock_getcpuclockid(daemon_.pid(), &clock);
    return elapsed(clock, work);
  }

  Cgroups cgroups_;
  Daemon daemon_;
  std::vector<Job> jobs_;
};

void measure_scale() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  Fleet small("small", 102, 100);
  Fleet large("large", 1024, 1000);

  std::this_thread::sleep_for(2s);
  const long before = large.times_scheduled();
  std::this_thread::sleep_for(10s);
  const long wake_ups = large.times_scheduled() - before;
  print_row("Daemon with 4,096 contexts in 1,024 cgroups under 1,000 rules, idle for 10 s", "", "",
            fmt::format("{} wake-ups", wake_ups), "none", wake_ups == 0);

  compare(
      {"Its CPU time for a grant", "a tenth of that size", 101, 1.5}, [&] { return large.grant(); },
      [&] { return small.grant(); });
  compare(
      {"For a refusal that recalls every lease", "a tenth of that size", 101, 10}, [&] { return large.refusal(); },
      [&] { return small.refusal(); });
  compare(
      {"For `status`", "a tenth of that size", 31, 10}, [&] { return large.status(); }, [&] { return small.status(); });

  const auto mebibytes = [&](std::string_view label) { return static_cast<double>(large.field(label)) / 1024; };
  print_row("Its peak resident memory through all that", "",
            fmt::format("at rest {:.1f} MiB its own, {:.1f} the jobs' pages, {:.1f} code", mebibytes("RssAnon"),
                        mebibytes("RssShmem"), mebibytes("RssFile")),
            fmt::format("{:.1f} MiB", mebibytes("VmHWM")), "at most 32 MiB", mebibytes("VmHWM") <= 32);
}

// The guest: a real kernel with Soft-RoCE, as scripts/vm sets it up.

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
  for (const auto& [kind, name, count] : {std::tuple{"qp", "QP", 2}, {"mr", "MR", 20}, {"ah", "AH", 20}}) {
    job(fmt::format("hold {} 1", kind));
    const std::string pairs = fmt::format("pairs of {}", count);
    compare(
        {fmt::format("{} create and destroy", name), "no shim, under the kernel's controller", 1001, 1.03},
        [&] { return job(pairs); }, [&] { return job("unmetered " + pairs); });
  }
}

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

struct Part {
  std::string_view place;
  std::string_view name;
  void (*measure)();
};

constexpr std::array kParts{
    Part{"host", "charging", measure_charging}, Part{"host", "bystanders", measure_bystanders},
    Part{"host", "opening", measure_opening},   Part{"host", "scale", measure_scale},
    Part{"guest", "verbs", measure_real_verbs}, Part{"guest", "data-path", measure_data_path},
    Part{"guest", "status", measure_status},
};

int run(std::vector<std::string_view> names) {
  const std::string_view place = std::erase(names, "guest") != 0 ? "guest" : "host";
  std::vector<Part> parts;
  std::ranges::copy_if(kParts, std::back_inserter(parts), [&](const Part& part) {
    return part.place == place && (names.empty() || std::ranges::count(names, part.name) != 0);
  });
  if (parts.size() < names.size()) {
    fmt::print(stderr, "bench: no such part; see scripts/bench --help\n");
    return 2;
  }
  fmt::print("| What | Against | Measured | Result (quartiles) | Target | Holds |\n|---|---|---|---|---|---|\n");
  int status = 0;
  for (const Part& part : parts) {
    try {
      part.measure();
    } catch (const std::exception& error) {
      fmt::print(stderr, "bench: {}: {}\n", part.name, error.what());
      status = 1;
    }
  }
  return status;
}

}  // namespace
}  // namespace rdmacg::bench

int main(int argc, char** argv) { return rdmacg::bench::run({argv + 1, argv + argc}); }
