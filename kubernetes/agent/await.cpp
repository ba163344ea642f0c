#include "kubernetes/agent/await.h"

#include <thread>

#include "kubernetes/agent/log.h"

namespace rdmacg::agent {

void await_daemon_set(const Api& api, const std::string& name, std::chrono::seconds patience) {
  const std::size_t slash = name.find('/');
  const Request request{
      fmt::format("/apis/apps/v1/namespaces/{}/daemonsets/{}", name.substr(0, slash), name.substr(slash + 1))};
  std::string problem;
  for (const auto end = std::chrono::steady_clock::now() + patience; std::chrono::steady_clock::now() < end;
       std::this_thread::sleep_for(std::chrono::seconds(1))) {
    try {
      const Json status = Json::parse(Response(api, request).body()).at("status");
      const int left = status.value("desiredNumberScheduled", 0) - status.value("numberReady", 0);
      if (status.contains("observedGeneration") && left == 0) return;
      problem = fmt::format("{} of its nodes did not answer", left);
    } catch (const std::exception& error) {
      problem = error.what();
    }
  }
  log(fmt::format("gave up on {}: {}; a meter that is still loaded stays until its node reboots", name, problem));
}

}  // namespace rdmacg::agent
