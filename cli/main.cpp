#include <fmt/format.h>

#include <clocale>

#include "base/text.h"
#include "base/version.h"
#include "cli/common/command_line.h"
#include "cli/common/output.h"

namespace rdmacg::cli {

// A command declares its options, parses them, and returns its exit status or throws an Error.
using Run = int(CommandLine& line);

Run top, status, ps, devices, metrics, complete;                 // live/
Run why, events;                                                 // why/
Run set, unset, label, explain_limits, reload, disable, enable;  // limits/
Run history, report, suggest, export_records;                    // records/
Run run, slurm_stage;                                            // launch/
Run check, doctor, audit, test_device, ping;                     // check/

namespace {

struct Command {
  const char* name;
  Run* run;
  std::string_view summary;  // empty if only our own programs use it
};

constexpr std::array kCommands{
    Command{"top", top, "Watch the devices, and who holds most of them"},
    Command{"status", status, "Show use, limits, peaks and refusals by cgroup"},
    Command{"ps", ps, "Show who holds what, by process"},
    Command{"devices", devices, "Show how full each device's tables are, and who holds them"},
    Command{"metrics", metrics, "Print Prometheus metrics"},
    Command{"__complete", complete, ""},

    Command{"why", why, "Explain why creates failed, and what to change"},
    Command{"events", events, "List refusals and failed creates"},

    Command{"set", set, "Set limits for as long as a cgroup lasts"},
    Command{"unset", unset, "Remove what set made, saved or not"},
    Command{"label", label, "Give a job or a cgroup labels, which rules can match"},
    Command{"explain", explain_limits, "Show every limit that binds a job or a cgroup, and where it comes from"},
    Command{"reload", reload, "Read the policy again, all or nothing"},
    Command{"disable", disable, "Refuse nothing, and go on counting; needs no daemon"},
    Command{"enable", enable, "Enforce limits again"},

    Command{"history", history, "List finished jobs and cgroups with their peaks"},
    Command{"report", report, "Sum up finished jobs: who used most"},
    Command{"suggest", suggest, "Print a policy that fits the recorded peaks"},
    Command{"export", export_records, "Print history and events, one JSON object a line, for --from"},

    Command{"run", run, "Run a command with the shim loaded"},
    Command{"__slurm", slurm_stage, ""},

    Command{"check", check, "Check a policy file and the drop-ins beside it; needs no daemon"},
    Command{"doctor", doctor, "Check this node, and say how to mend what is wrong"},
    Command{"audit", audit, "Find unmetered processes, and counts that differ from the kernel's"},
    Command{"__self-test", test_device, ""},
    Command{"__ping", ping, ""},
};

// The scripts for shell completion read the options and the subcommands from it.
int help(CommandLine& /*line*/) {
  fmt::print(R"(Shows and changes how many RDMA objects each cgroup may hold.
Usage: rdmactl [OPTIONS] [SUBCOMMAND]

Options:
  -h,--help  Print this help, or a subcommand's
  --version  Print the version
  --json     Print JSON

Subcommands:
)");
  for (const Command& command : kCommands) {
    if (!command.summary.empty()) fmt::print("  {:11}{}\n", command.name, command.summary);
  }
  fmt::print(R"(
Examples:
  rdmactl                                       who is using the devices now (top)
  rdmactl why --job 1234                        explain why its creates failed
  rdmactl why --pod 'team/train-*'              the same for pods
  rdmactl set --job 1234 qp=4096                change a running job's limit
  rdmactl report --by account -w 'node[1-500]'  who used most
  rdmactl suggest > 60-limits.json              turn recorded peaks into limits, for policy.d
  rdmactl disable                               refuse nothing, until rdmactl enable
  rdmactl run --limit qp=64 -- ib_write_bw      run a program under a limit of your own

RDMACG_RUNTIME_DIR names the daemon's runtime folder, if that is not /run/rdmacg.
Exit status: 0 done, 1 failed or found a problem, 2 wrong usage. See rdmactl(1).
)");
  return 0;
}

int version(CommandLine& /*line*/) {
  fmt::print("rdmactl {}\n", kVersion);
  return 0;
}

// Only these options may stand before the command's name.
std::vector<std::string>::const_iterator name_among(const std::vector<std::string>& words) {
  return std::ranges::find_if(words,
                              [](const auto& word) { return word != "--json" && word != "--help" && word != "-h"; });
}

// Without a command's name, the words are top's.
int without_command(CommandLine& line) {
  const std::vector<std::string>& words = line.words();
  if (const auto name = name_among(words); name != words.end() && name->find_first_of("-/@") != 0) {
    std::vector<std::string> names;
    for (const Command& command : kCommands) {
      if (!command.summary.empty()) names.emplace_back(command.name);
    }
    throw UsageError(fmt::format("unknown command \"{}\"{}", *name, suggestion(*name, names)));
  }
  if (const auto late = std::ranges::find_first_of(words, kCommands, {}, {}, &Command::name); late != words.end())
    throw UsageError(fmt::format("put \"{}\" before its options", *late));
  const auto has = [&](const char* word) { return std::ranges::count(words, word) != 0; };
  return has("--version") ? version(line) : has("--help") || has("-h") ? help(line) : top(line);
}

int run_command(Run* command, CommandLine& line) {
  try {
    const int exit_status = command(line);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw Error("cannot write the output");
    return exit_status;
  } catch (const HelpShown&) {
    return 0;
  } catch (const std::exception& error) {
    if (line.wants_json()) print_json_line(error_json(error.what()));
    complain(error.what());
    return dynamic_cast<const UsageError*>(&error) != nullptr ? kExitUsage : kExitProblem;
  }
}

int dispatch(std::vector<std::string> words) {
  const auto name = name_among(words);
  const auto* command = name == words.end() ? kCommands.end() : std::ranges::find(kCommands, *name, &Command::name);
  const bool is_named = command != kCommands.end();
  if (is_named) words.erase(name);
  CommandLine line(is_named ? fmt::format("rdmactl {}", command->name) : "rdmactl",
                   std::string(is_named ? command->summary : ""), std::move(words));
  const int exit_status = run_command(is_named ? command->run : without_command, line);
  if (exit_status != 0) std::ranges::for_each(line.hints, complain);
  return exit_status;
}

}  // namespace
}  // namespace rdmacg::cli

int main(int argc, char** argv) {
  std::setlocale(LC_CTYPE, "");
  return rdmacg::cli::dispatch({argv + 1, argv + argc});
}
