// What the benchmarks run: jobs, their cgroups and their policy.
#pragma once

#include <sys/stat.h>

#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "host/cgroups.h"
#include "tests/support/product.h"

namespace rdmacg::bench {

// Far above what any benchmark uses, so that leases are in play and nothing is refused.
inline constexpr std::string_view kRoomyLimits =
    R"({"qp": 1000000, "mr": 1000000, "ah": 1000000, "pd": 1000000, "other": 1000000, "hca_object": 4000000, "mr_mem": "1T"})";

inline std::string policy_of(const std::vector<std::pair<std::string, std::string>>& rules) {
  Json list = Json::array();
  for (const auto& [cgroup, limits] : rules) list.push_back({{"cgroup", cgroup}, {"limits", Json::parse(limits)}});
  return to_text({{"version", 1}, {"rules", list}});
}

inline std::string roomy_policy() { return policy_of({{"/", std::string(kRoomyLimits)}}); }

inline test::Outcome succeeded(test::Outcome outcome) {
  if (outcome.status != 0) throw std::runtime_error("a command failed: " + outcome.out + outcome.err);
  return outcome;
}

// A running job.cpp.
class Job {
 public:
  explicit Job(const test::Environment& env, const std::string& cgroup_dir = {}, std::optional<uid_t> uid = {})
      : process_({.argv = {JOB}, .env = env, .cgroup_dir = cgroup_dir, .uid = uid}) {}

  double operator()(std::string_view command) {
    process_.write_line(command);
    return std::stod(process_.read_line());
  }

  // What the shim adds to a command. A negative answer is a spoilt measurement.
  double shim_cost(const std::string& command) {
    for (int attempt = 0; attempt < 500; ++attempt) {
      metered_first_ = !metered_first_;
      const double first = (*this)((metered_first_ ? "metered " : "unmetered ") + command);
      const double second = (*this)((metered_first_ ? "unmetered " : "metered ") + command);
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
inline std::map<std::string, double> count_system_calls(const test::Environment& env,
                                                        const std::vector<std::string>& command,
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

inline test::Environment standin_env(const std::string& sysfs = STANDIN_SYSFS) {
  return {{"SYSFS_PATH", sysfs}, {"LD_PRELOAD", STANDIN_LIBRARY}};
}

// The stand-in's two devices, and others that no job opens.
inline void make_eight_devices(const std::string& folder) {
  std::filesystem::copy(STANDIN_SYSFS, folder, std::filesystem::copy_options::recursive);
  for (int i = 2; i < 8; ++i) {
    const std::string node = fmt::format("{}/class/infiniband_verbs/uverbs{}", folder, i);
    test::write_file(node + "/ibdev", fmt::format("rxe{}\n", i));
    test::write_file(node + "/dev", fmt::format("231:{}\n", 192 + i));
    test::write_file(node + "/abi_version", "2\n");
    test::write_file(fmt::format("{}/class/infiniband/rxe{}/node_type", folder, i), "1: CA\n");
  }
}

inline test::Environment job_env(const test::Daemon& daemon) {
  test::Environment env = daemon.shim_env();
  env["LD_PRELOAD"] += ":" STANDIN_LIBRARY;
  env["SYSFS_PATH"] = STANDIN_SYSFS;
  return env;
}

}  // namespace rdmacg::bench
