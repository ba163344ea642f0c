// rdmactl's commands. Each returns its exit status, or throws a Failure.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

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
  bool save = false;
  bool report = false;
  bool follow = false;
  bool peaks = false;
  bool timeline = false;
  bool self_test = false;
  unsigned last = 100;
  unsigned headroom_percent = 25;
  unsigned days = 30;
  std::optional<unsigned> terminate_after;
  double delay_seconds = 2;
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

}  // namespace rdmacg::cli
