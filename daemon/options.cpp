#include "daemon/options.h"

#include <CLI/CLI.hpp>
#include <filesystem>

#include "base/version.h"
#include "protocol/shim_message.h"

namespace rdmacg::daemon {

tl::expected<Options, int> parse_options(int argc, char** argv) {
  Options options{policy::kDefaultPolicyPath, policy::IfMissing::go_on, kDefaultRuntimeDir, "/var/lib/rdmacg", {}};
  CLI::App app("Counts and limits RDMA objects by cgroup. Runs in the foreground; SIGHUP reloads the policy.",
               "rdmacgd");
  app.set_version_flag("--version", fmt::format("rdmacgd {}", kVersion));
  const CLI::Option* policy =
      app.add_option("--policy", options.policy_path, "Policy file; policy.d beside it is read too")
          ->type_name("FILE")
          ->capture_default_str();
  app.add_option("--runtime-dir", options.runtime_dir, "For the sockets, and what outlives a restart")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--state-dir", options.state_dir, "For the history")->type_name("DIR")->capture_default_str();
  app.add_option("--pod-logs", options.pod_logs, "The kubelet's podLogsDir, which has the names of pods")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--history-days", options.retention.days, "How long history and events are kept")
      ->check(CLI::Range(1, 3650))
      ->capture_default_str();
  CLI::Option* unload =
      app.add_flag("--unload-meter", options.unload_meter, "Take the kernel meter out until the daemon next starts");
  app.add_flag("--load-meter", options.load_meter, "Only load the kernel meter, as the daemon has done for it")
      ->excludes(unload);
  CLI::Option* disable =
      app.add_flag("--disable", options.disable, "Only do what rdmactl disable does, without a daemon");
  app.add_flag("--enable", options.enable, "The same for rdmactl enable")->excludes(disable);
  // These are steps of rdmactl devices --measure, and the help leaves them out.
  app.add_option("--measure", options.measure)->expected(2)->group("");
  app.add_option("--confirm-full", options.confirm_full)->expected(2)->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return tl::make_unexpected(app.exit(error) == 0 ? 0 : 2);
  }
  if (policy->count() != 0) options.if_policy_missing = policy::IfMissing::fail;
  for (std::string* path : {&options.policy_path, &options.runtime_dir, &options.state_dir})
    *path = std::filesystem::absolute(*path);
  return options;
}

}  // namespace rdmacg::daemon
