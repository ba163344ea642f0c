// The built product as tests and benchmarks drive it. Failures throw std::runtime_error.
#pragma once

#include <csignal>

#include "base/json.h"
#include "tests/support/subprocess.h"

namespace rdmacg::test {

// "bin/rdmactl", say: under $RDMACG_PREFIX, or else in the build folder.
std::string product_path(std::string_view relative);

// One Varlink call; returns the whole reply. A method without a dot is one of io.rdmacg.
Json call(const std::string& runtime_dir, const std::string& method, Json parameters = Json::object());

// The same without parameters, as another user.
Json call_as(uid_t uid, const std::string& runtime_dir, const std::string& method);

// A daemon with folders of its own. Unless its policy names a meter, a drop-in gives it the shim's: the default would
// load programs into the kernel of whichever machine runs the test.
class Daemon {
 public:
  explicit Daemon(std::string_view policy, Environment extra_env = {});

  // Returns once it answers. It ends with the calling thread at the latest.
  void start(const std::string& program = product_path("sbin/rdmacgd"));
  // Returns its exit status.
  int stop(int signal = SIGTERM);
  void signal(int number) const { process().signal(number); }
  [[nodiscard]] pid_t pid() const { return process().pid(); }
  [[nodiscard]] bool running() const { return process_ && process_->running(); }
  // Its stderr since it was last started.
  [[nodiscard]] std::string log() const { return process_ ? process_->err() : ""; }

  void write_policy(std::string_view text) const { write_file(policy_path(), text); }
  [[nodiscard]] std::string policy_path() const { return folder_.path() + "/policy.json"; }
  [[nodiscard]] std::string runtime_dir() const { return folder_.path() + "/run"; }
  [[nodiscard]] std::string state_dir() const { return folder_.path() + "/state"; }

  // What points a program at this daemon, and the same with the shim preloaded.
  [[nodiscard]] Environment env() const;
  [[nodiscard]] Environment shim_env() const;

  // Runs rdmactl; json adds --json and parses what it prints.
  Outcome ctl(std::vector<std::string> args, std::optional<uid_t> uid = {}) const;
  Json json(std::vector<std::string> args, std::optional<uid_t> uid = {}) const;

  // Such as {"current": 3, "peak": 4, ...}; null if Status does not list it.
  [[nodiscard]] Json usage(const std::string& cgroup, const std::string& device, const std::string& resource) const;

 private:
  [[nodiscard]] const Subprocess& process() const;
  void choose_meter() const;

  TempDir folder_;
  Environment extra_env_;
  std::optional<Subprocess> process_;
};

}  // namespace rdmacg::test
