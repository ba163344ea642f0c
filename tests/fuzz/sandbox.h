// A real daemon in this process. Its cgroups, devices, policy and sockets are all in a temporary folder.
#pragma once

#include "base/json.h"
#include "daemon/daemon.h"
#include "require.h"
#include "tests/support/subprocess.h"

namespace rdmacg::fuzz {

class Sandbox {
 public:
  // Starting a daemon takes far longer than an input, so inputs share one for a while. A crash that
  // its input alone does not repeat needs the ones before it: run again with the same -seed.
  static Sandbox& get();

  // Runs the daemon until it has had nothing to do for that long.
  static void run_until_idle(std::chrono::microseconds patience = {});

  Sandbox();

  [[nodiscard]] Fd connect(const char* socket, int type) const;
  // The result of a method that takes no parameters.
  [[nodiscard]] Json call(std::string_view method) const;

 private:
  test::TempDir folder_;
  daemon::Options options_;
  daemon::Daemon daemon_;
};

}  // namespace rdmacg::fuzz
