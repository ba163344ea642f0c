// reload, and its dry run.
#include "base/files.h"
#include "base/text.h"
#include "cli/check/check.h"
#include "cli/common/client.h"
#include "cli/common/device_text.h"
#include "cli/common/login.h"
#include "cli/common/output.h"
#include "cli/common/table.h"
#include "cli/limits/limit_change.h"
#include "cli/records/peaks.h"
#include "cli/records/relay.h"
#include "policy/document.h"
#include "policy/reader.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

constexpr std::size_t kShownChanges = 20;

// The lines of `text` that `other` lacks.
std::vector<std::string> lines_only_in(const std::string& text, const std::string& other) {
  const auto lines_of = [](const std::string& whole) {
    std::vector<std::string> lines;
    for (std::string_view line : split(whole, "\n")) {
      if (line.ends_with(',')) line.remove_suffix(1);
      if (!line.ends_with('[') && trimmed(line) != "]") lines.emplace_back(trimmed(line));
    }
    return lines;
  };
  const std::vector<std::string> others = lines_of(other);
  const std::set<std::string> known(others.begin(), others.end());
  std::vector<std::string> lines = lines_of(text);
  std::erase_if(lines, [&](const std::string& line) { return known.contains(line); });
  return lines;
}

void print_changes(std::vector<LimitChange> changes) {
  using enum Table::Style;
  std::ranges::stable_sort(changes, std::greater(), [](const LimitChange& change) {
    return std::pair(change.is_over(), change.after && change.held > *change.after / 2);
  });
  Table table({{"JOB/CGROUP", name},
               {"DEVICE"},
               {"RESOURCE"},
               {"KIND"},
               {"HOLDS", number},
               {"NOW", number},
               {"THEN", number},
               {""}});
  for (std::size_t index = 0; index < std::min(changes.size(), kShownChanges); ++index) {
    const LimitChange& change = changes[index];
    const auto amount = [&](std::optional<Count> count) { return amount_text(change.resource, count); };
    table.add({change.subject, change.device, key_of(change.resource), shown_kind(change.kind), amount(change.held),
               amount(change.before), amount(change.after), change.is_over() ? "OVER" : ""});
  }
  table.print();
  if (changes.size() > kShownChanges)
    print_line(fmt::format("{} more are left out; --json has them all.", changes.size() - kShownChanges));
}

policy::Policy files_with(const std::string& path, const std::optional<policy::Source>& candidate) {
  policy::Policy files =
      value_or_throw(policy::read_sources(path, policy::IfMissing::go_on, candidate).and_then(policy::assemble));
  print_warnings(path, files);
  return files;
}

void warn_of_absent_devices(const policy::Policy& files) {
  const std::set<std::string> names = device_names();
  for (const policy::DeviceRule& entry : files.devices()) {
    if (entry.device != "*" &&
        std::ranges::none_of(names, [&](const std::string& name) { return glob_matches(entry.device, name); }))
      print_line(fmt::format("{}: no device of this node matches {}", entry.source, entry.device), stderr);
  }
}

void print_place(const std::string& path, const std::optional<policy::Source>& candidate) {
  if (candidate)
    print_line(fmt::format("With {} as {}:", candidate->path, policy::place_of_candidate(path, candidate->path)));
}

// The last `old` of the refusals are no news.
void print_replay(const RecentPeaks& recent, const Refusals& refusals, std::size_t old) {
  for (const std::string& line : refusals.lines()) print_line(line);
  if (old != 0) print_line(fmt::format("The policy in force would refuse the last {} of those too.", old));
  if (recent.is_cut) print_line(fmt::format("Only the newest {} records were replayed.", recent.records.size()));
}

// With this machine's files. It needs no daemon.
int replay_on_fleet(const Sources& sources, const std::optional<policy::Source>& candidate, unsigned days,
                    bool as_json) {
  const policy::Policy files = files_with(policy::kDefaultPolicyPath, candidate);
  if (files.files.empty())
    throw UsageError(fmt::format("there is no {}; name a FILE to try", policy::kDefaultPolicyPath));
  const RecentPeaks recent = read_peaks(sources, {}, days);
  const Refusals refusals = recent.refusals_under(files);
  if (as_json) {
    print_json(recent.coverage.added_to({{"dry_run", true}, {"replay", refusals.json()}}));
  } else {
    print_place(policy::kDefaultPolicyPath, candidate);
    print_replay(recent, refusals, 0);
    print_line(fmt::format("This was a dry run on the history of {}; nothing has changed.",
                           counted(recent.coverage.hosts.size(), "node")));
  }
  return recent.coverage.report_gaps();
}

void try_reload(const std::string& path, const std::optional<policy::Source>& candidate, unsigned days, bool as_json) {
  const Json reply = call(
      "PreviewReload",
      candidate ? Json{{"name", from_bytes(candidate->path)}, {"text", from_bytes(candidate->text)}} : Json::object());
  const std::string before = reply.at("policy_before");
  const std::string after = reply.at("policy_after");
  const policy::Policy files = files_with(path, candidate);
  warn_of_absent_devices(files);
  const RecentPeaks recent = read_peaks({}, {}, days);
  Refusals refusals = recent.refusals_under(files);
  // Those whom only the change would refuse matter most.
  std::set<std::uint32_t> refused_already;
  if (const auto file = policy::parse_file(before, "the policy in force")) {
    const policy::Policy in_force{{*file}};
    for (const auto& [record, excess] : recent.refusals_under(in_force).refused) refused_already.insert(record.job);
  }
  const auto is_new = [&](const auto& each) { return !refused_already.contains(each.first.job); };
  const auto old = static_cast<std::size_t>(
      refusals.refused.end() - std::stable_partition(refusals.refused.begin(), refusals.refused.end(), is_new));
  const std::vector<std::string> removed = lines_only_in(before, after);
  const std::vector<std::string> added = lines_only_in(after, before);
  const auto changes = reply.at("limits").get<std::vector<LimitChange>>();
  Json over = Json::array();
  for (std::size_t index = 0; index < changes.size(); ++index) {
    if (changes[index].is_over()) over.push_back(reply.at("limits").at(index));
  }
  if (as_json) {
    Json replay = refusals.json();
    replay["newly_refused"] = refusals.refused.size() - old;
    return print_json({{"dry_run", true},
                       {"changed", reply.at("changed")},
                       {"rules", reply.at("rules")},
                       {"added", added},
                       {"removed", removed},
                       {"limits", reply.at("limits")},
                       {"over", over},
                       {"replay", replay}});
  }
  print_place(path, candidate);
  if (reply.at("changed") == false) print_line("The files say the same as the policy in force.");
  for (const std::string& line : removed) print_line("- " + line);
  for (const std::string& line : added) print_line("+ " + line);
  if (reply.at("changed") == true && removed.empty() && added.empty()) print_line("The order of the rules changes.");
  print_line("");
  changes.empty() ? print_line("No limit of a running job changes.") : print_changes(changes);
  if (!over.empty()) print_line("A job that is OVER keeps what it holds, and could create no more of it.");
  print_line("");
  print_replay(recent, refusals, old);
  print_line("This was a dry run; nothing has changed.");
}

}  // namespace

int reload(CommandLine& line) {
  bool is_dry_run = false;
  unsigned days = kDefaultDays;
  line.flag("--dry-run", is_dry_run, "Only say what would change, and who would be refused");
  add_days(line, days).needs("--dry-run");
  Sources sources;
  std::optional<policy::Source> candidate;
  const auto take_file = [&](const std::string& file) {
    candidate = {file, value_or_throw(read_file(file, AT_FDCWD, policy::kMaxFileBytes + 1))};
  };
  line.value("FILE", "", take_file, "With --dry-run: a policy file that is not installed yet").needs("--dry-run");
  add_sources(line, sources);
  line.parse({"rdmactl reload --dry-run new.json", "rdmactl reload", "rdmactl reload -w 'node[1-500]'"});
  if (!is_dry_run && (!sources.files.empty() || sources.cluster))
    throw UsageError("--from and --cluster go only with --dry-run");
  if (sources.nodes && !candidate && !sources.cluster)
    return relay(line, sources, is_dry_run ? Relayed::question : Relayed::change);
  if (sources.is_fleet()) return replay_on_fleet(sources, candidate, days, line.wants_json());
  const std::string path = to_bytes(describe_daemon().policy);
  if (is_dry_run) {
    try_reload(path, candidate, days, line.wants_json());
    return 0;
  }
  const Json reply = call("Reload", {{"by", login_user()}});
  const policy::Policy files = policy::load(path, policy::IfMissing::go_on).value_or(policy::Policy());
  print_warnings(path, files);
  warn_of_absent_devices(files);
  if (has_runtime_flag(kDisabledFlag)) warn_of_disabled_limits();
  line.wants_json()
      ? print_json(reply)
      : print_line(fmt::format("Reloaded: {}. {}", contents_of(files),
                               reply.at("changed") == true ? "The policy has changed." : "Nothing has changed."));
  return 0;
}

}  // namespace rdmacg::cli
