// The real shim and the real daemon, over the stand-in for the kernel.
#pragma once

#include <gmock/gmock.h>

#include "base/files.h"
#include "host/cgroups.h"
#include "tests/support/product.h"
#include "tests/support/puppet.h"

namespace rdmacg::test {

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

  // Puts the header of release 0.1.0 before the lines, each of which begins with its newline.
  void write_first_state_log(const std::string& lines) const {
    write_file(
        daemon_.runtime_dir() + "/state.jsonl",
        fmt::format(R"({{"boot":"{}","format":1,"hierarchy":"{}"}}{})", read_value("/proc/sys/kernel/random/boot_id"),
                    host::Hierarchy::find("auto").value().name(), lines));
  }

  Puppet start_job(std::function<void()> before_exec = {}) {
    Environment env = daemon_.shim_env();
    env["LD_PRELOAD"] += ":" STANDIN_LIBRARY;
    env["SYSFS_PATH"] = STANDIN_SYSFS;
    return Puppet({.argv = {PUPPET}, .env = env, .before_exec = std::move(before_exec)});
  }

  Puppet open_job(std::function<void()> before_exec = {}) {
    Puppet job = start_job(std::move(before_exec));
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
