#include <sys/wait.h>

#include <csignal>
#include <random>

#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "cli/paths.h"
#include "policy/run_chain.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

template <typename T>
T or_fail(Result<T> result) {
  if (!result) throw Failure(result.error(), kExitRunFailed);
  return std::move(*result);
}

void preload_shim() {
  const std::filesystem::path path = shim_path();
  if (access(path.c_str(), R_OK) != 0)
    throw Failure(system_failure("cannot read the shim {}", path.string()).value(), kExitRunFailed);
  if (contains(path.string(), ":"))
    throw Failure(fmt::format("the loader cannot take {}, which has a colon", path.string()), kExitRunFailed);
  std::string entry = path;
  // LD_PRELOAD cannot hold a space, and the search path can.
  if (contains(entry, " ")) {
    const std::string search = variable("LD_LIBRARY_PATH");
    setenv("LD_LIBRARY_PATH",
           fmt::format("{}{}{}", search, search.empty() ? "" : ":", path.parent_path().string()).c_str(), 1);
    entry = path.filename();
  }
  const std::string loaded = variable("LD_PRELOAD");
  // A second copy of the shim would charge everything twice.
  if (contains(loaded, path.filename().string())) return;
  const auto others = split(loaded, ": ");
  std::vector<std::string> libraries(others.begin(), others.end());
  // AddressSanitizer ends the program unless it comes first.
  const bool after_first =
      !libraries.empty() && contains(std::filesystem::path(libraries.front()).filename().string(), "asan");
  libraries.insert(libraries.begin() + (after_first ? 1 : 0), entry);
  setenv("LD_PRELOAD", join(libraries, ":").c_str(), 1);
}

[[noreturn]] void execute(std::vector<std::string> words) {
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  execvp(argv[0], argv.data());
  const int status = errno == ENOENT ? kExitNotFound : kExitCannotRun;
  print_line(system_failure("rdmactl: cannot run {}", words[0]).value(), stderr);
  _exit(status);
}

// Passes on signals that were sent to us alone; those from the terminal reach the command anyway.
int supervise(const std::vector<std::string>& words) {
  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&awaited, signal);
  sigprocmask(SIG_BLOCK, &awaited, &before);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child < 0) throw Failure(system_failure("cannot fork").value(), kExitRunFailed);
  if (child == 0) {
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    execute(words);
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (siginfo_t got{}; sigwaitinfo(&awaited, &got) > 0 && got.si_signo != SIGCHLD && got.si_code != SI_KERNEL)
      kill(child, got.si_signo);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void report_run(const std::string& id, bool as_json) {
  const Json reply = call("Status", {{"run", id}});
  if (as_json) return print_json(reply, stderr);
  bool used = false;
  for (const Json& entry : reply.at("cgroups")) {
    if (!text_field(entry, "path").ends_with(policy::run_group_name(id))) continue;
    for (const std::string& line : peak_lines(entry)) {
      print_line("rdmacg: peaks on " + line, stderr);
      used = true;
    }
  }
  if (!used) print_line("rdmacg: no peaks: the command opened no RDMA device", stderr);
}

}  // namespace

int run(const Arguments& arguments) {
  if (arguments.words.empty()) throw Failure("no command to run (see: rdmactl run --help)", kExitRunFailed);
  const policy::LimitSet limits = or_fail(policy::parse_assignments(arguments.limits));
  const bool has_group = arguments.report || !arguments.limits.empty();
  if (const std::string absence = daemon_absence(); !absence.empty()) {
    // A limit that nothing would enforce is an error. A plain run goes on, and is adopted later.
    if (has_group) throw Failure(absence, kExitRunFailed);
    print_line("rdmactl: " + absence, stderr);
  }
  preload_shim();
  if (!has_group) execute(arguments.words);

  std::random_device random;
  const policy::Run group{fmt::format("{:08x}{:04x}", random(), random() & 0xffff), limits};
  setenv(kRunVariable, or_fail(policy::extend_run_chain(variable(kRunVariable), group)).c_str(), 1);
  if (!arguments.report) execute(arguments.words);

  const int status = supervise(arguments.words);
  try {
    report_run(group.id, arguments.json);
  } catch (const Failure& failure) {
    print_line(fmt::format("rdmactl: no report: {}", failure.what()), stderr);
  }
  return status;
}

}  // namespace rdmacg::cli
