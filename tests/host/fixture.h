// The real shim and the real daemon, over the stand-in for the kernel.
#pragma once

#include <gmock/gmock.h>

#include <sstream>

#include "base/result.h"
#include "tests/support/product.h"

namespace rdmacg::test {

// How many steps of a command succeeded, and the errno of the last that did not.
struct Answer {
  long number = 0;
  int error = 0;

  bool operator==(const Answer&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Answer& answer) {
    return out << answer.number << " (" << std::strerror(answer.error) << ")";
  }
};

inline Answer done(long number = 1) { return {number, 0}; }
inline Answer refused_after(long number) { return {number, ENOMEM}; }

// A running workload.cpp.
class Job : public Subprocess {
 public:
  using Subprocess::Subprocess;

  Answer operator()(std::string_view command) {
    write_line(command);
    return answer();
  }

  Answer answer() {
    Answer parsed;
    std::istringstream(read_line()) >> parsed.number >> parsed.error;
    return parsed;
  }

  // For steps that only prepare a test.
  void must(std::string_view command) {
    const Answer result = (*this)(command);
    if (result.error != 0)
      throw std::runtime_error(fmt::format("{}: {}\n{}", command, std::strerror(result.error), err()));
  }
};

class HostTest : public testing::Test {
 protected:
  explicit HostTest(std::string device) : device_(std::move(device)) {}

  // A daemon that crashed, or in which a sanitizer found something, fails whichever test it served.
  void TearDown() override {
    if (started_) {
      EXPECT_EQ(daemon_.stop(), 0) << daemon_.log();
    }
  }

  // Limits go on the root, which needs no right to make cgroups.
  void start_daemon(std::string_view limits = R"("pd": "max")") {
    daemon_.write_policy(fmt::format(R"({{"version": 1, "rules": [{{"cgroup": "/", "limits": {{{}}}}}]}})", limits));
    daemon_.start();
    started_ = true;
  }

  Job start_job(std::function<void()> before_exec = {}) {
    Environment env = daemon_.shim_env();
    env["LD_PRELOAD"] += ":" STANDIN_LIBRARY;
    env["SYSFS_PATH"] = STANDIN_SYSFS;
    return Job({.argv = {WORKLOAD}, .env = env, .before_exec = std::move(before_exec)});
  }

  Job open_job(std::function<void()> before_exec = {}) {
    Job job = start_job(std::move(before_exec));
    job.must("open " + device_);
    return job;
  }

  // The parameters of a reply that must not be an error.
  Json ask(const std::string& method) {
    const Json reply = call(daemon_.runtime_dir(), method);
    if (reply.contains("error")) throw std::runtime_error(to_text(reply));
    return reply.at("parameters");
  }

  long usage(const std::string& resource, const char* field) { return daemon_.usage("/", device_, resource).at(field); }
  long current(const std::string& resource) { return usage(resource, "current"); }

  const std::string device_;
  Daemon daemon_{"", {{"SYSFS_PATH", STANDIN_SYSFS}, {"LD_PRELOAD", STANDIN_LIBRARY}}};
  bool started_ = false;
};

}  // namespace rdmacg::test
