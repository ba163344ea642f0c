// A real daemon in this process. Its cgroups, devices, policy and sockets are all in a temporary folder.
#pragma once

#include "../unit/temporary_folder.h"
#include "daemon/control/varlink_server.h"
#include "daemon/shim_socket/shim_server.h"
#include "require.h"

namespace rdmacg::fuzz {

class Sandbox {
 public:
  // Starting a daemon takes far longer than an input, so inputs share one for a while. A crash that
  // its input alone does not repeat needs the ones before it: run again with the same -seed.
  static Sandbox& get();

  // Runs the daemon until it has had nothing to do for that long.
  static void run_until_idle(std::chrono::microseconds patience = {});

  Sandbox();

  [[nodiscard]] daemon::Node& node() { return node_; }
  [[nodiscard]] Fd connect(const char* socket, int type) const;

 private:
  test::TemporaryFolder folder_;
  daemon::Node node_;
  daemon::ShimServer shims_;
  daemon::VarlinkServer control_;
};

}  // namespace rdmacg::fuzz
