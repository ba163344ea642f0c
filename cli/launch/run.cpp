#include <sys/wait.h>

#include <csignal>
#include <random>

#include "base/text.h"
#include "cli/common/child.h"
#include "cli/common/client.h"
#include "cli/common/groups.h"
#include "cli/common/output.h"
#include "cli/common/paths.h"
#include "cli/common/queries.h"
#include "policy/run_chain.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

constexpr int kExitRunFailed = 125;
constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void preload_shim() {
  const std::filesystem::path path = shim_path();
  if (access(path.c_str(), R_OK) != 0) throw Error(system_failure("cannot read the shim {}", path.string()).value());
  if (contains(path.string(), ":"))
    throw Error(fmt::format("the loader cannot take {}, which has a colon", path.string()));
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

// For the reason in errno. Returns the exit status.
int cannot_run(const std::string& program) {
  const int status = errno == ENOENT ? kExitNotFound : kExitCannotRun;
  complain(system_failure("cannot run {}", program).value());
  return status;
}

// Returns only if that fails.
int become(std::vector<std::string> words) {
  execvp(words[0].c_str(), argv_of(words).data());
  return cannot_run(words[0]);
}

// Passes on signals that were sent to us alone; those from the terminal reach the command anyway.
int supervise(std::vector<std::string> words) {
  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&awaited, signal);
  sigprocmask(SIG_BLOCK, &awaited, &before);
  pid_t child = start_child(words, before);
  // execvp hands a script without #! to the shell, and posix_spawnp does not.
  if (child < 0 && errno == ENOEXEC) {
    words.insert(words.begin(), {"/bin/sh", "-c", R"(exec "$0" "$@")"});
    child = start_child(words, before);
  }
  if (child < 0) return cannot_run(words[0]);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (siginfo_t got{}; sigwaitinfo(&awaited, &got) > 0 && got.si_signo != SIGCHLD && got.si_code != SI_KERNEL)
      kill(child, got.si_signo);
  }
  return exit_status_of(status);
}

void report_run(const std::string& id, bool as_json) {
  const Filter target{.run = id};
  if (as_json) return print_json(call("Status", target.target_parameters()), stderr);
  bool has_peaks = false;
  each_live_group(target, [&](const model::GroupReport& group) {
    if (group.path.ends_with(policy::run_group_name(id))) has_peaks |= print_peaks(group, stderr);
  });
  if (!has_peaks) print_line("rdmacg: no peaks: the command opened no RDMA device", stderr);
}

// The parser must not see the command: it would take its options for ours, and a word in [brackets] for a list.
std::vector<std::string> take_command(CommandLine& line) {
  const std::vector<std::string>& words = line.words();
  std::size_t at = 0;
  while (at < words.size() && words[at].starts_with('-') && words[at] != "--") at += words[at] == "--limit" ? 2 : 1;
  std::vector<std::string> command = line.take_words(std::min(at, words.size()));
  if (!command.empty() && command.front() == "--") command.erase(command.begin());
  return command;
}

int run_with_shim(CommandLine& line) {
  std::vector<std::string> command = take_command(line);
  std::vector<std::string> assignments;
  bool reports = false;
  line.list("--limit", "KEY=VALUE", assignments, "A limit that all its processes share; it can only tighten")
      .repeated();
  line.flag("--report", reports, "Print its peaks on stderr when it ends");
  line.list("COMMAND", "", command, "The program and its arguments");
  line.parse({"rdmactl run -- ibv_rc_pingpong", "rdmactl run --limit qp=64 --limit mr=500 --report -- ./solver"});
  if (command.empty()) throw Error("no command to run (see: rdmactl run --help)");

  const policy::LimitSet limits = value_or_throw(policy::parse_assignments(assignments));
  const bool has_group = reports || !assignments.empty();
  if (const std::string absence = daemon_absence(); !absence.empty()) {
    // A limit that nothing would enforce is an error. A plain run goes on, and is adopted later.
    if (has_group) throw Error(absence);
    complain(absence);
  }
  preload_shim();
  if (!has_group) return become(command);

  std::random_device random;
  const policy::Run group{fmt::format("{:08x}{:04x}", random(), random() & 0xffff), limits};
  setenv(kRunVariable, value_or_throw(policy::extend_run_chain(variable(kRunVariable), group)).c_str(), 1);
  if (!reports) return become(command);

  const int status = supervise(command);
  try {
    report_run(group.id, line.wants_json());
  } catch (const Error& error) {
    complain(fmt::format("no report: {}", error.what()));
  }
  return status;
}

}  // namespace

// The standard output and the usual exit statuses belong to its command.
int run(CommandLine& line) {
  try {
    return run_with_shim(line);
  } catch (const std::exception& error) {
    line.wants_json() ? print_json_line(error_json(error.what()), stderr) : complain(error.what());
    return kExitRunFailed;
  }
}

}  // namespace rdmacg::cli
