// rdmacg-agent: tells rdmacgd of this node's pods, and tells the pods of their failures.
#include <malloc.h>

#include <csignal>
#include <thread>

#include "cli/common/client.h"
#include "cli/common/command_line.h"
#include "kubernetes/agent/await.h"
#include "kubernetes/agent/failures.h"
#include "kubernetes/agent/labeller.h"
#include "kubernetes/agent/log.h"
#include "kubernetes/agent/pod_watch.h"
#include "kubernetes/agent/policy_watch.h"
#include "kubernetes/agent/server.h"

namespace rdmacg::agent {
namespace {

struct Options {
  std::optional<std::string> server;
  std::optional<std::string> credentials = "/var/run/secrets/kubernetes.io/serviceaccount";
  std::optional<std::string> node;
  std::optional<std::string> address;
  unsigned port = 9743;
  std::optional<std::string> policy;
  std::optional<std::string> daemon_flag;
  std::optional<std::string> pod;
  std::optional<std::string> pod_uid;
  std::optional<std::string> awaited;
};

Options read_options(cli::CommandLine& line) {
  Options options;
  line.value("--server", "URL", options.server, "The API server, if it is not the one that every pod is told of");
  line.value("--credentials", "DIR", options.credentials, "Has ca.crt and token");
  line.value("--node", "NAME", options.node, "This node, as Kubernetes calls it");
  line.value("--address", "IP", options.address, "Serve metrics and probes there");
  line.number("--port", options.port, {1, 65535}, "On this port");
  line.value("--daemon-flag", "FILE", options.daemon_flag, "Exists if the daemon is this pod's");
  line.value("--pod", "NAMESPACE/NAME", options.pod, "This pod");
  line.value("--pod-uid", "UID", options.pod_uid, "Its UID");
  line.value("--policy", "FILE", options.policy, "Have the daemon reload when this changes")
      .needs("--daemon-flag")
      .needs("--pod")
      .needs("--pod-uid");
  line.value("--await", "NAMESPACE/NAME", options.awaited,
             "Only wait until that DaemonSet is ready, for two minutes at most");
  line.parse({"rdmacg-agent --node node17 --address 192.0.2.17"});
  if (!options.node && !options.awaited) throw cli::UsageError("give --node");
  return options;
}

std::string server_of_pods() {
  const char* host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* port = std::getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr) throw cli::UsageError("this is no pod, so give --server");
  return contains(host, ":") ? fmt::format("https://[{}]:{}", host, port) : fmt::format("https://{}:{}", host, port);
}

void run(const Options& options) {
  const Api api{options.server ? *options.server : server_of_pods(), options.credentials.value_or("")};
  if (options.awaited) return await_daemon_set(api, *options.awaited, std::chrono::minutes(2));
  const std::string node = options.node.value_or("");
  cli::set_timeout(std::chrono::seconds(10));
  if (options.address) serve(*options.address, options.port);
  EventPoster events(api, node);
  Labeller labeller(events);
  const PolicyWatch policy{options.policy.value_or(""),
                           options.daemon_flag.value_or(""),
                           {options.pod.value_or(""), options.pod_uid.value_or("")}};
  std::vector<std::thread> threads;
  threads.emplace_back([&] { events.run(); });
  threads.emplace_back([&] { labeller.run(); });
  threads.emplace_back([&] { follow_failures(events, [&] { labeller.tell_all_again(); }); });
  if (options.policy) threads.emplace_back([&] { watch_policy(policy, events); });
  log("watching the pods of " + node);
  watch_pods(api, node, labeller);
}

}  // namespace
}  // namespace rdmacg::agent

int main(int argc, char** argv) {
  using namespace rdmacg;
  // It keeps nothing that the next agent cannot find out again.
  std::signal(SIGTERM, [](int /*signal*/) { _exit(0); });
  std::signal(SIGPIPE, SIG_IGN);
  // A heap for each thread would keep what each had once used.
  mallopt(M_ARENA_MAX, 1);
  curl_global_init(CURL_GLOBAL_DEFAULT);
  try {
    cli::CommandLine line("rdmacg-agent", "Labels this node's pods for rdmacgd, and posts their failures as Events.",
                          {argv + 1, argv + argc});
    agent::run(agent::read_options(line));
    return 0;
  } catch (const cli::HelpShown&) {
    return 0;
  } catch (const std::exception& error) {
    agent::log(error.what());
    return dynamic_cast<const cli::UsageError*>(&error) != nullptr ? cli::kExitUsage : cli::kExitProblem;
  }
}
