#include "kubernetes/agent/policy_watch.h"

#include <thread>

#include "base/files.h"
#include "cli/common/client.h"
#include "kubernetes/agent/log.h"
#include "policy/reader.h"
#include "policy/warnings.h"

namespace rdmacg::agent {

// The first round reloads too, since the daemon may have started with the last good policy.
void watch_policy(const PolicyWatch& watch, EventPoster& events) {
  std::optional<std::size_t> tried;
  for (;; std::this_thread::sleep_for(std::chrono::seconds(1))) {
    if (!file_exists(watch.daemon_flag)) continue;
    const std::size_t now = std::hash<std::string>()(read_file(watch.file).value_or(""));
    if (now == tried) continue;
    try {
      if (cli::call("Reload").at("changed") == true) log("the new policy is in force");
      // Nobody is there to read them, as after rdmactl reload.
      const auto warnings = policy::load(watch.file, policy::IfMissing::fail).map([](const policy::Policy& read) {
        return policy::warnings(read);
      });
      if (warnings && !warnings->empty())
        events.add({watch.own_pod, "RdmaPolicyDoubtful", "", "The policy is in force, but: " + join(*warnings, "; "),
                    static_cast<std::int64_t>(now)});
    } catch (const cli::NoDaemon&) {
      continue;
    } catch (const cli::DaemonError& error) {
      log(error.what());
      events.add({watch.own_pod, "RdmaPolicyRejected", "", error.what(), static_cast<std::int64_t>(now)});
    }
    tried = now;
  }
}

}  // namespace rdmacg::agent
