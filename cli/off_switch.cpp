// disable and enable.
#include "cli/child.h"
#include "cli/client.h"
#include "cli/output.h"
#include "cli/paths.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

int throw_switch(const Arguments& arguments, bool is_disabled) {
  const bool was_disabled = has_runtime_flag(kDisabledFlag);
  std::vector<std::string> problems;
  bool has_answered = true;
  // A daemon that is only slow still gets the call, and both ways lead to the same end.
  set_patience(std::chrono::seconds(is_disabled ? 2 : 10));
  try {
    const std::string problem = text_field(call_insistently(is_disabled ? "Disable" : "Enable"), "problem");
    if (!problem.empty()) problems.push_back(problem + ", so this will not outlast a reboot");
  } catch (const NoDaemon&) {
    has_answered = false;
    if (geteuid() != 0 && access(runtime_dir(), W_OK) != 0) throw Failure("only root can disable or enable limits");
    const auto note = [&](std::string_view line) { problems.emplace_back(line); };
    const int status =
        run_child({daemon_path(), is_disabled ? "--disable" : "--enable", "--runtime-dir", runtime_dir()}, note, note);
    if (status != 0 && problems.empty())
      problems.push_back(fmt::format("{} ended with status {}", daemon_path().string(), status));
  }
  if (arguments.json) {
    print_json({{"ok", problems.empty()},
                {"disabled", is_disabled},
                {"changed", was_disabled != is_disabled},
                {"daemon_answered", has_answered},
                {"problems", problems}});
  } else {
    print_line(is_disabled ? "Limits are disabled until rdmactl enable. Nothing is refused, and counting goes on."
                           : "Limits are enabled.");
  }
  if (!has_answered) {
    complain(is_disabled ? "rdmacgd does not answer, so this was done without it"
                         : "rdmacgd does not answer; the limits that need it will bind when it is back");
  }
  std::ranges::for_each(problems, complain);
  return problems.empty() ? 0 : kExitProblem;
}

}  // namespace

int disable(const Arguments& arguments) { return throw_switch(arguments, true); }

int enable(const Arguments& arguments) { return throw_switch(arguments, false); }

}  // namespace rdmacg::cli
