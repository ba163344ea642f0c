// rdmactl's commands. Each returns its exit status, or throws a Failure.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/clock.h"

namespace rdmacg::cli {

inline constexpr int kExitProblem = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitRunFailed = 125;

struct Failure : std::runtime_error {
  explicit Failure(const std::string& message, int exit_status = kExitProblem)
      : std::runtime_error(message), status(exit_status) {}
  int status;
};

struct Arguments {
  bool json = false;
  std::optional<std::string> cgroup;
  std::optional<std::string> job;
  std::optional<int> pid;
  std::optional<std::string> device;
  std::optional<std::string> file;
  std::vector<std::string> limits;  // KEY=VALUE
  std::vector<std::string> words;   // the command to run, or the keys to unset
  std::optional<uid_t> user;
  std::optional<WallTime> since;
  std::optional<std::string> nodes;  // a node set
  std::vector<std::string> from;     // exports
  unsigned timeout_seconds = 20;     // for each node
  std::optional<std::string> cluster;
  std::optional<std::string> request;
  std::optional<std::string> cursor;
  std::optional<std::string> node_name;
  std::vector<std::string> only;  // kinds of record
  std::optional<unsigned> most;   // records or rows
  std::string by = "user";
  bool all = false;
  bool csv = false;
  bool dry_run = false;
  bool save = false;
  bool reserve = false;
  bool report = false;
  bool follow = false;
  bool peaks = false;
  bool timeline = false;
  bool self_test = false;
  unsigned last = 100;
  unsigned headroom_percent = 25;
  unsigned percentile = 95;
  unsigned days = 30;
  std::optional<unsigned> terminate_after;
  double delay_seconds = 2;

  [[nodiscard]] bool is_fleet() const { return nodes || !from.empty(); }
};

int run(const Arguments& arguments);
int status(const Arguments& arguments);
int ps(const Arguments& arguments);
int devices(const Arguments& arguments);
int top(const Arguments& arguments);
int set(const Arguments& arguments);
int unset(const Arguments& arguments);
int check(const Arguments& arguments);
int reload(const Arguments& arguments);
int explain_limits(const Arguments& arguments);
int label(const Arguments& arguments);
int disable(const Arguments& arguments);
int enable(const Arguments& arguments);
int report(const Arguments& arguments);
int export_records(const Arguments& arguments);
int events(const Arguments& arguments);
int why(const Arguments& arguments);
int history(const Arguments& arguments);
int audit(const Arguments& arguments);
int suggest(const Arguments& arguments);
int metrics(const Arguments& arguments);
int doctor(const Arguments& arguments);
int self_test(const Arguments& arguments);
int test_device(const Arguments& arguments);
int complete(const Arguments& arguments);
// For the Slurm plugin.
int slurm_stage(const std::vector<std::string>& words);

}  // namespace rdmacg::cli
