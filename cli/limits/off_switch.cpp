// disable and enable.
#include <fmt/format.h>

#include "cli/common/child.h"
#include "cli/common/client.h"
#include "cli/common/command_line.h"
#include "cli/common/login.h"
#include "cli/common/output.h"
#include "cli/common/paths.h"
#include "cli/records/relay.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

int set_disabled(CommandLine& line, bool is_disabled) {
  Sources sources;
  add_nodes(line, sources);
  line.parse({is_disabled ? "rdmactl disable -w 'node[1-500]'" : "rdmactl enable"});
  if (sources.nodes) return relay(line, sources, Relayed::change);
  const bool was_disabled = has_runtime_flag(kDisabledFlag);
  std::vector<std::string> problems;
  bool has_answered = true;
  // A daemon that is only slow still gets the call, and both ways lead to the same end.
  set_timeout(std::chrono::seconds(is_disabled ? 2 : 10));
  try {
    const std::string problem =
        text_field(call_retrying(is_disabled ? "Disable" : "Enable", {{"by", login_user()}}), "problem");
    if (!problem.empty()) problems.push_back(problem + ", so this will not outlast a reboot");
  } catch (const NoDaemon&) {
    has_answered = false;
    if (geteuid() != 0 && access(runtime_dir(), W_OK) != 0) throw Error("only root can disable or enable limits");
    const auto note = [&](std::string_view text) { problems.emplace_back(text); };
    const int status =
        run_child({daemon_path(), is_disabled ? "--disable" : "--enable", "--runtime-dir", runtime_dir()}, note, note);
    if (status != 0 && problems.empty())
      problems.push_back(fmt::format("{} ended with status {}", daemon_path().string(), status));
  }
  if (line.wants_json()) {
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

int disable(CommandLine& line) { return set_disabled(line, true); }

int enable(CommandLine& line) { return set_disabled(line, false); }

}  // namespace rdmacg::cli
