#include <fmt/format.h>

#include <pwd.h>

#include <CLI/CLI.hpp>
#include <clocale>

#include "base/text.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace rdmacg::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  rdmactl                                       who is using the devices now (top)
  rdmactl why --job 1234                        explain why its creates failed
  rdmactl set --job 1234 qp=4096                change a running job's limit
  rdmactl report --by account -w 'node[1-500]'  who used most
  rdmactl suggest > policy.json                 turn recorded peaks into a policy
  rdmactl disable                               refuse nothing, until rdmactl enable
  rdmactl run --limit qp=64 -- ib_write_bw      run a program under a limit of your own

RDMACG_RUNTIME_DIR names the daemon's runtime folder, if that is not /run/rdmacg.
Exit status: 0 done, 1 failed or found a problem, 2 wrong usage. See rdmactl(1).)";

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", fmt::format("rdmactl {}", kVersion));
    app_.add_flag("--json", arguments_.json, "Print JSON");
    app_.require_subcommand(0, 1);
    add_running();
    add_changing();
    add_explaining();
    add_summing_up();
    app_.footer(kExamples);
  }

  int main(int argc, char** argv) {
    std::vector<std::string> words(argv + 1, argv + argc);
    const std::size_t own = start_of_command(words);
    const std::vector<std::string> to_run(words.begin() + static_cast<std::ptrdiff_t>(own), words.end());
    words.resize(own);
    if (!words.empty() && words.back() == "--") words.pop_back();
    try {
      const bool is_for_slurm = !words.empty() && words.front() == "__slurm";
      const int status = is_for_slurm ? slurm_stage({words.begin() + 1, words.end()}) : execute(words, to_run);
      if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw Failure("cannot write the output");
      if (status != 0) hint_at_target();
      return status;
    } catch (const std::exception& error) {
      // Wrong usage leaves the flags unread, so look for the word itself.
      const bool as_json = arguments_.json || (std::ranges::count(words, "--json") != 0 && words.front() != "__slurm");
      // The standard output of `run` belongs to its command.
      const bool is_run = app_.got_subcommand("run");
      if (as_json) print_json_line(error_json(error.what()), is_run ? stderr : stdout);
      if (!as_json || !is_run) complain(error.what());
      if (!is_run) hint_at_target();
      const auto* failure = dynamic_cast<const Failure*>(&error);
      return failure != nullptr ? failure->status : kExitProblem;
    }
  }

 private:
  using Command = int (*)(const Arguments&);

  void hint_at_target() const {
    const bool has_words = !arguments_.words.empty() && !arguments_.job && !app_.got_subcommand("run");
    const std::string target = arguments_.cgroup.value_or(has_words ? arguments_.words.front() : "");
    if (!target.empty() && is_digit(target.front()) && target.find_first_not_of("0123456789_+*") == std::string::npos)
      complain(fmt::format("that was taken for a cgroup; for a job, write --job {}", shell_word(target)));
    if (arguments_.job && arguments_.job->find_first_of(",[") != std::string::npos)
      complain("--job takes one job, or a whole array as '4_*'");
  }

  int execute(const std::vector<std::string>& words, const std::vector<std::string>& to_run) {
    try {
      app_.parse(std::vector(words.rbegin(), words.rend()));
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      throw usage_failure(error);
    }
    if (is_wide_) use_any_width();
    for (const auto& [subcommand, command] : commands_) {
      if (!subcommand->parsed()) continue;
      if (command == run) arguments_.words = to_run;
      return command(arguments_);
    }
    return top(arguments_);
  }

  CLI::App* add(Command command, const char* name, const char* description, const char* examples) {
    CLI::App* subcommand = app_.add_subcommand(name, description)->footer(fmt::format("Examples:\n{}", examples));
    subcommand->add_flag("--json", arguments_.json, "Print JSON");
    commands_.emplace_back(subcommand, command);
    return subcommand;
  }

  CLI::App* with_job(CLI::App* command) {
    command->add_option("--job", arguments_.job, "A job, in place of its cgroup: 17, 4_1, 4+1, '4_*' or a SLUID")
        ->type_name("ID");
    return command;
  }

  CLI::App* with_target(CLI::App* command) {
    with_job(command)
        ->add_option("CGROUP", arguments_.cgroup, "Only this cgroup and those below it")
        ->type_name("")
        ->excludes("--job");
    return command;
  }

  CLI::App* with_device(CLI::App* command) {
    command->add_option("--device", arguments_.device, "Only devices that match")->type_name("GLOB");
    return command;
  }

  CLI::App* with_user(CLI::App* command) {
    const auto take = [this](const std::string& name) {
      const passwd* user = getpwnam(name.c_str());
      arguments_.user = user != nullptr ? user->pw_uid : parse_number<uid_t>(name);
      if (!arguments_.user) throw CLI::ValidationError(fmt::format("--user: there is no user \"{:.40}\"", name));
    };
    command->add_option_function<std::string>("-u,--user", take, "Only this user's")->type_name("USER");
    return command;
  }

  CLI::App* with_since(CLI::App* command) {
    const auto take = [this](const std::string& text) {
      arguments_.since = parse_moment(text, wall_time());
      if (!arguments_.since)
        throw CLI::ValidationError(
            fmt::format("--since: \"{:.40}\" is neither a span such as 7d nor a time such as 2026-03-01 12:00", text));
    };
    command->add_option_function<std::string>("--since", take, "Only since then: 90m, 12h, 7d, today or 2026-03-01")
        ->type_name("WHEN");
    return command;
  }

  CLI::App* with_filters(CLI::App* command) { return with_since(with_device(with_user(command))); }

  CLI::App* with_wide(CLI::App* command) {
    command->add_flag("--wide", is_wide_, "Fold no line, and shorten no name");
    return command;
  }

  CLI::App* with_fleet(CLI::App* command) {
    CLI::Option* nodes =
        command->add_option("-w,--nodes", arguments_.nodes, "Ask these nodes, through clush")->type_name("NODESET");
    command->add_option("--timeout", arguments_.timeout_seconds, "Seconds to wait for each node")
        ->check(CLI::Range(1, 3600))
        ->capture_default_str()
        ->needs(nodes);
    command->add_option("--from", arguments_.from, "Read these exports or folders, and ask no daemon")
        ->type_name("FILE")
        ->excludes(nodes);
    command->add_option("--cluster", arguments_.cluster, "Leave out the jobs of other clusters")->type_name("NAME");
    return command;
  }

  void add_running() {
    CLI::App* command =
        add(run, "run", "Run a command with the shim loaded",
            "  rdmactl run -- ibv_rc_pingpong\n  rdmactl run --limit qp=64 --limit mr=500 --report -- ./solver");
    command->add_option("--limit", arguments_.limits, "A limit that all its processes share; it can only tighten")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    command->add_flag("--report", arguments_.report, "Print its peaks on stderr when it ends");
    command->add_option("COMMAND", arguments_.words, "The program and its arguments")->type_name("");

    command = with_wide(with_filters(with_target(
        add(status, "status", "Show use, limits, peaks and refusals by cgroup",
            "  rdmactl status\n  rdmactl status /user.slice --json\n  rdmactl status --job 1234 --peaks"))));
    command->add_flag("--peaks", arguments_.peaks, "Only a line of peaks for each device");
    command->add_flag("-a,--all", arguments_.all, "Also rows of zeros, sums, and the steps of jobs");
    with_wide(
        with_fleet(with_device(add(devices, "devices", "Show how full each device's tables are, and who holds them",
                                   "  rdmactl devices --device 'mlx5_*'\n  rdmactl devices -w 'node[1-500]'"))))
        ->add_flag("-a,--all", arguments_.all, "Of many nodes, every device");
    with_target(add(ps, "ps", "Show who holds what, by process", "  rdmactl ps --job 1234"));
    with_wide(with_device(with_user(with_target(
                  add(top, "top", "Watch the devices, and who holds most of them", "  rdmactl top --delay 0.5")))))
        ->add_option("--delay", arguments_.delay_seconds, "Seconds between updates")
        ->check(CLI::Range(0.1, 3600.0))
        ->capture_default_str();
    add(complete, "__complete", "", "")->group("")->add_option("WHAT", arguments_.words)->required();
  }

  void add_changing() {
    CLI::App* command =
        with_job(add(set, "set", "Set limits for as long as a cgroup lasts",
                     "  rdmactl set /user.slice qp=1000 mr=20000\n  rdmactl set --job 1234 --device 'mlx5_*' qp=max\n"
                     "  rdmactl set --save @slurm-job qp=32/cpu ah=25%\n  rdmactl set --job 1234 all=max"));
    command->add_option("--device", arguments_.device, "Only on devices that match")->type_name("GLOB");
    command->add_flag("--reserve", arguments_.reserve, "With all=max: let it use the device's reserve too");
    command->add_flag("--save", arguments_.save, "Keep them in a drop-in of the policy");
    command->add_option("LIMITS", arguments_.words, "CGROUP, unless --job is given, then KEY=VALUE...")
        ->type_name("")
        ->required();

    command = with_job(add(unset, "unset", "Remove what set made, saved or not",
                           "  rdmactl unset /user.slice\n  rdmactl unset --job 1234 qp"));
    command->add_option("--device", arguments_.device, "Only what was set for this glob")->type_name("GLOB");
    command->add_option("KEYS", arguments_.words, "CGROUP, unless --job is given, then the keys; none means all")
        ->type_name("");

    add(check, "check", "Check a policy file and the drop-ins beside it; needs no daemon",
        "  rdmactl check\n  rdmactl check ./policy.json")
        ->add_option("FILE", arguments_.file, "Default: /etc/rdmacg/policy.json")
        ->type_name("");
    command =
        add(reload, "reload", "Read the policy again, all or nothing", "  rdmactl reload --dry-run\n  rdmactl reload");
    CLI::Option* dry_run =
        command->add_flag("--dry-run", arguments_.dry_run, "Only say what would change, and who would be refused");
    add_days(command)->needs(dry_run);

    command =
        with_job(add(label, "label", "Give a job or a cgroup labels, which rules can match",
                     "  rdmactl label --job 1234 account=phys gpus=4\n  rdmactl label /system.slice/db.service tier="));
    command->add_option("--request", arguments_.request, "What the job asks for, as with sbatch --rdma")
        ->type_name("KEY=VALUE,...");
    command
        ->add_option("LABELS", arguments_.words, "CGROUP, unless --job is given, then KEY=VALUE...; KEY= removes one")
        ->type_name("");
    add(disable, "disable", "Refuse nothing, and go on counting; needs no daemon", "  rdmactl disable");
    add(enable, "enable", "Enforce limits again", "  rdmactl enable");
  }

  CLI::Option* add_days(CLI::App* command) {
    return command->add_option("--days", arguments_.days, "How far back to look")
        ->check(CLI::Range(1, 3650))
        ->capture_default_str();
  }

  void add_summing_up() {
    CLI::App* command = with_wide(with_fleet(with_filters(with_target(
        add(report, "report", "Sum up finished jobs: who used most",
            "  rdmactl report --by account --since 7d\n  rdmactl report --by job --csv --from /shared/rdmacg")))));
    command->add_option("--by", arguments_.by, "What a row is")
        ->transform(CLI::IsMember({"user", "account", "partition", "job", "node"}, CLI::ignore_case))
        ->capture_default_str();
    command->add_flag("--csv", arguments_.csv, "Print CSV");
    command->add_option("--top", arguments_.most, "Only so many rows")->type_name("N");
    command->add_flag("-a,--all", arguments_.all, "Every row, in a table too");

    command = with_fleet(
        with_target(add(suggest, "suggest", "Print a policy that fits the recorded peaks",
                        "  rdmactl suggest > suggested.json\n  rdmactl suggest --headroom 50 -w 'node[1-500]'")));
    command->add_option("--headroom", arguments_.headroom_percent, "Percent to add to each peak")
        ->transform(
            [](const std::string& text) { return text.ends_with('%') ? text.substr(0, text.size() - 1) : text; })
        ->check(CLI::Range(0, 10000))
        ->capture_default_str();
    command->add_option("--percentile", arguments_.percentile, "Leave out jobs far above this one; 100 keeps all")
        ->check(CLI::Range(1, 100))
        ->capture_default_str();
    add_days(command);
    command->add_option("--terminate-after", arguments_.terminate_after, "Add this terminate_after to each rule");

    command = with_filters(
        with_target(add(export_records, "export", "Print history and events, one JSON object a line, for --from",
                        "  rdmactl export --since 7d > node1.jsonl\n  rdmactl export --to /shared/rdmacg")));
    command->add_option("--after", arguments_.cursor, "Only what is new since the export that ended with this")
        ->type_name("CURSOR");
    command->add_option("--only", arguments_.only, "Only these kinds")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::IsMember({"finished", "running", "events", "devices"}));
    command->add_option("-n,--last", arguments_.most, "Only the newest so many of each kind")->type_name("N");
    command->add_option("--node", arguments_.node_name, "Call this node so, and not by its host name")
        ->type_name("NAME");
    command->add_option("--to", arguments_.file, "Append what is new to this node's files in a folder")
        ->type_name("FOLDER")
        ->excludes("--after", "--only", "--last", "--job", "--user", "--device", "--since", "CGROUP");
  }

  void add_explaining() {
    const auto with_pid = [&](CLI::App* command) {
      command->add_option("--pid", arguments_.pid, "Only this process")->check(CLI::PositiveNumber);
      return command;
    };
    const auto with_last = [&](CLI::App* command) {
      command->add_option("-n,--last", arguments_.last, "How many of the newest to show")->capture_default_str();
      return command;
    };
    with_fleet(with_since(with_pid(
        with_target(add(why, "why", "Explain why creates failed, and what to change",
                        "  rdmactl why\n  rdmactl why --job 1234\n  rdmactl why --job 1234 -w 'node[1-16]'")))));
    with_target(add(explain_limits, "explain", "Show every limit that binds a job or a cgroup, and where it comes from",
                    "  rdmactl explain --job 1234"));
    with_wide(with_fleet(with_filters(with_last(with_pid(with_target(
                  add(events, "events", "List refusals and failed creates", "  rdmactl events --follow --json")))))))
        ->add_flag("-f,--follow", arguments_.follow, "Go on printing them as they happen")
        ->excludes("--nodes", "--from");
    with_wide(with_fleet(with_filters(with_last(with_target(
                  add(history, "history", "List finished jobs and cgroups with their peaks",
                      "  rdmactl history --user alice --since 7d\n  rdmactl history --job 1234 --timeline"))))))
        ->add_flag("--timeline", arguments_.timeline, "Draw its use over its life, also while it runs")
        ->excludes("--nodes", "--from");
    add(audit, "audit", "Find unmetered processes, and counts that differ from the kernel's", "  rdmactl audit");
    with_target(add(metrics, "metrics", "Print Prometheus metrics",
                    "  rdmactl metrics --output /var/lib/prometheus/node-exporter/rdmacg.prom"))
        ->add_option("--output", arguments_.file, "Replace this file in one step")
        ->type_name("FILE");
    CLI::App* command = add(doctor, "doctor", "Check this node, and say how to mend what is wrong",
                            "  rdmactl doctor\n  rdmactl doctor --self-test");
    CLI::Option* flag = command->add_flag("--self-test", arguments_.self_test,
                                          "Make a few objects, and check the counts and a refusal");
    command->add_option("--device", arguments_.device, "Test only devices that match")->type_name("GLOB")->needs(flag);
    add(test_device, "__self-test", "", "")->group("")->add_option("WHAT", arguments_.words)->required();
  }

  // Where the command of `rdmactl run` starts. CLI11 must not see it: it would take a word in
  // [brackets] for a list, and "status" for another subcommand.
  static std::size_t start_of_command(const std::vector<std::string>& words) {
    std::size_t at = !words.empty() && words.front() == "--json" ? 1 : 0;
    if (at >= words.size() || words[at] != "run") return words.size();
    for (++at; at < words.size() && words[at].starts_with('-'); ++at) {
      if (words[at] == "--") return at + 1;
      if (words[at] == "--limit") ++at;
    }
    return std::min(at, words.size());
  }

  Failure usage_failure(const CLI::ParseError& error) {
    const auto chosen = app_.get_subcommands();
    if (!chosen.empty()) {
      const std::string& name = chosen.front()->get_name();
      return Failure(fmt::format("{} (see: rdmactl {} --help)", error.what(), name),
                     name == "run" ? kExitRunFailed : kExitUsage);
    }
    std::vector<std::string> names;
    for (const auto& [subcommand, command] : commands_) {
      if (!subcommand->get_group().empty()) names.push_back(subcommand->get_name());
    }
    const std::vector<std::string> rest = app_.remaining();
    if (rest.empty() || rest.front().starts_with('-'))
      return Failure(fmt::format("{} (see: rdmactl --help)", error.what()), kExitUsage);
    return Failure(fmt::format("unknown command \"{}\"{}", rest.front(), suggestion(rest.front(), names)), kExitUsage);
  }

  Arguments arguments_;
  bool is_wide_ = false;
  CLI::App app_{"Shows and changes how many RDMA objects each cgroup may hold.", "rdmactl"};
  std::vector<std::pair<CLI::App*, Command>> commands_;
};

}  // namespace
}  // namespace rdmacg::cli

int main(int argc, char** argv) {
  std::setlocale(LC_CTYPE, "");
  return rdmacg::cli::Parser().main(argc, argv);
}
