#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <csignal>

#include "base/files.h"
#include "daemon/daemon.h"
#include "daemon/io/log.h"
#include "daemon/measure.h"
#include "daemon/offline_switch.h"
#include "loader/loader.h"
#include "loader/pins.h"
#include "loader/retirement.h"

namespace rdmacg::daemon {
namespace {

// Before any thread starts, so that they inherit the mask.
void prepare_process() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGPIPE, SIGXFSZ}) sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  umask(022);
  // The threads allocate little, and a heap for each would keep what each had once used.
  mallopt(M_ARENA_MAX, 1);

  // Each context takes a descriptor, and each of its processes two more.
  raise_descriptor_limit();
  // Jobs wait for our answers, and a thousand of their processes may be competing with us for a core.
  setpriority(PRIO_PROCESS, 0, -10);

  // With the shim in /etc/ld.so.preload, our own look at a device would wait for ourselves.
  setenv(kRuntimeDirVariable, kNoRuntimeDir, 1);
}

// The daemon reads the outcome from stdout.
int load_meter() {
  setenv(kRuntimeDirVariable, kNoRuntimeDir, 1);
  const Result<> loaded = loader::load();
  std::puts(loaded ? "the kernel meter is loaded" : loaded.error().c_str());
  return loaded ? 0 : 1;
}

// With no daemon running, nobody else would tell the shims, or keep what the meter has counted.
Result<int> unload_meter() {
  if (const auto tables = loader::MappedTables::open(); tables && tables->shared().owner[0] != 0) {
    unlink(fmt::format("{}/{}", &tables->shared().owner[0], kKernelMeterFlag).c_str());
  }
  if (const Result<Fd> no_daemon = lock_kernel_meter()) {
    for (const Result<>& kept : {loader::retire_older_meter(), loader::retire_meter()}) {
      if (!kept) log(LOG_ERR, kept.error());
    }
  }
  return loader::unload().map([] { return 0; });
}

// rdmactl reads the problems from stdout.
int throw_switch(const Options& options) {
  const std::vector<std::string> problems = switch_without_daemon(options, options.disable);
  for (const std::string& problem : problems) std::puts(printable(problem).c_str());
  return problems.empty() ? 0 : 1;
}

// Returns the exit status.
Result<int> serve(const Options& options) {
  prepare_process();
  Result<LoadedPolicy> policy = load_first_policy(options.policy_place());
  if (!policy) return tl::make_unexpected(policy.error());
  Result<host::Hierarchy> hierarchy = host::Hierarchy::find(policy->rulebook->policy().cgroup_hierarchy());
  if (!hierarchy) return tl::make_unexpected(hierarchy.error());

  Daemon daemon(options, std::move(*policy), std::move(*hierarchy));
  const std::array signals{Source::on_signal(SIGTERM, stop_loop), Source::on_signal(SIGINT, stop_loop),
                           Source::on_signal(SIGHUP, [&] { daemon.reload(); })};
  log(LOG_INFO, "ready: " + daemon.summary());
  sd_notify(0, "READY=1");
  run_loop();
  sd_notify(0, "STOPPING=1");
  return daemon.must_restart() ? 1 : 0;
}

}  // namespace
}  // namespace rdmacg::daemon

int main(int argc, char** argv) {
  using namespace rdmacg::daemon;
  try {
    const auto options = parse_options(argc, argv);
    if (!options) return options.error();
    if (options->load_meter) return load_meter();
    if (const auto& words = options->measure; !words.empty()) return measure_table(words.at(0), words.at(1));
    if (const auto& words = options->confirm_full; !words.empty()) return confirm_full_table(words.at(0), words.at(1));
    if (options->disable || options->enable) return throw_switch(*options);
    const rdmacg::Result<int> status = options->unload_meter ? unload_meter() : serve(*options);
    if (!status) log(LOG_ERR, status.error());
    return status.value_or(1);
  } catch (const std::exception& error) {
    log(LOG_ERR, error.what());
    return 1;
  }
}
