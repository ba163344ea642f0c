#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <csignal>
#include <filesystem>

#include "base/files.h"
#include "daemon/control/methods.h"
#include "daemon/io/log.h"
#include "daemon/shim_socket/shim_server.h"

namespace rdmacg::daemon {
namespace {

template <typename T>
T or_exit(Result<T> result) {
  if (!result) throw std::runtime_error(result.error());
  return std::move(*result);
}

// Before any thread starts, so that they inherit the mask.
void prepare_process() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGPIPE, SIGXFSZ}) sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  umask(022);

  // Each context takes a descriptor, and each of its processes two more.
  raise_descriptor_limit();

  // With the shim in /etc/ld.so.preload, our own look at a device would wait for ourselves.
  setenv(kRuntimeDirVariable, "/dev/null", 1);
}

Result<Fd> lock_runtime_dir(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    return failure("cannot make {}: {}; run as root, or choose another with --runtime-dir", folder, error.message());
  Fd lock(open((folder + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock) return system_failure("cannot write in {}", folder);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return failure("another rdmacgd is using {}", folder);
  return lock;
}

void serve(const Options& options) {
  prepare_process();
  policy::Policy policy = or_exit(policy::load(options.policy_path, options.if_policy_missing));
  host::Hierarchy hierarchy = or_exit(host::Hierarchy::find(policy.cgroup_hierarchy()));
  const Fd lock = or_exit(lock_runtime_dir(options.runtime_dir));
  // Listen before the survey: a job that it misses then finds us.
  Fd shim_socket = or_exit(listen_on(fmt::format("{}/{}", options.runtime_dir, kShimSocket), SOCK_SEQPACKET));
  Fd control_socket = or_exit(listen_on(fmt::format("{}/{}", options.runtime_dir, kControlSocket), SOCK_STREAM));

  Node node(options, std::move(policy), std::move(hierarchy));
  const ShimServer shims(node, std::move(shim_socket));
  const VarlinkServer control(std::move(control_socket), [&](const Call& call) { dispatch_call(node, call); });
  const std::array signals{Source::on_signal(SIGTERM, stop_loop), Source::on_signal(SIGINT, stop_loop),
                           Source::on_signal(SIGHUP, [&] { static_cast<void>(node.reload()); })};

  log(LOG_INFO,
      fmt::format("ready: {} rules, {} devices, {} contexts adopted, cgroups in {}", node.rulebook.rules().size(),
                  node.devices.names().size(), node.accounts.all().size(), node.hierarchy.mount()));
  sd_notify(0, "READY=1");
  run_loop();
  sd_notify(0, "STOPPING=1");
}

}  // namespace
}  // namespace rdmacg::daemon

int main(int argc, char** argv) {
  using namespace rdmacg::daemon;
  try {
    const auto options = parse_options(argc, argv);
    if (!options) return options.error();
    serve(*options);
    return 0;
  } catch (const std::exception& error) {
    log(LOG_ERR, error.what());
    return 1;
  }
}
