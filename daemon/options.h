#pragma once

#include "daemon/store/retention.h"
#include "daemon/upkeep/policy_place.h"
#include "host/pods.h"

namespace rdmacg::daemon {

struct Options {
  std::string policy_path;
  policy::IfMissing if_policy_missing;
  std::string runtime_dir;
  std::string state_dir;
  store::Retention retention;
  std::string pod_logs = host::kDefaultPodLogs;
  bool load_meter = false;
  bool unload_meter = false;
  bool disable = false;
  bool enable = false;
  // Each is a device and a table.
  std::vector<std::string> measure;
  std::vector<std::string> confirm_full;

  [[nodiscard]] PolicyPlace policy_place() const { return {policy_path, if_policy_missing, state_dir}; }
};

// The error is the exit status, after help or a complaint has been printed.
tl::expected<Options, int> parse_options(int argc, char** argv);

}  // namespace rdmacg::daemon
