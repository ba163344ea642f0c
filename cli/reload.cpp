// check, reload, and its dry run.
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "cli/records/peaks.h"
#include "model/json_fields.h"
#include "policy/reader.h"
#include "policy/warnings.h"
#include "policy/writer.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

constexpr std::size_t kShownChanges = 20;

std::vector<std::string> limits_above_capacity(const policy::Policy& policy) {
  std::vector<std::string> warnings;
  const std::vector<policy::DeviceRule> devices = policy.devices();
  for (const policy::Rule* rule : policy.rules()) {
    for (const Resource resource : kResources) {
      const std::optional<policy::Limit>& limit = rule->limits[resource];
      if (!limit || limit->kind != policy::Limit::Kind::count) continue;
      const auto smaller = std::ranges::find_if(devices, [&](const policy::DeviceRule& entry) {
        const std::string& narrower = glob_matches(rule->device, entry.device) ? entry.device : rule->device;
        return entry.capacity[resource] && glob_matches(entry.device, narrower) &&
               policy::merge_for(devices, narrower).capacity[resource] == entry.capacity[resource] &&
               entry.capacity[resource] < limit->value;
      });
      if (smaller == devices.end()) continue;
      warnings.push_back(fmt::format(
          "{}: {} {} is above the capacity of {} for device \"{}\", so it stops nothing there", rule->source,
          key_of(resource), limit->value, smaller->capacity[resource].value_or(0), smaller->device));
    }
  }
  return warnings;
}

std::vector<std::string> print_warnings(const std::string& path, const policy::Policy& policy) {
  std::vector<std::string> warnings = policy::warnings(policy);
  std::ranges::move(limits_above_capacity(policy), std::back_inserter(warnings));
  std::ranges::move(policy::misnamed_drop_ins(path), std::back_inserter(warnings));
  for (const std::string& warning : warnings) print_line(warning, stderr);
  return warnings;
}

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

bool is_over(const Json& change) {
  return change.at("kind") != "observed" && !change.at("after").is_null() && change.at("held") > change.at("after");
}

void print_changes(std::vector<Json> changes) {
  using enum Table::Style;
  std::ranges::stable_sort(changes, std::greater(), is_over);
  Table table({{"JOB/CGROUP", name},
               {"DEVICE"},
               {"RESOURCE"},
               {"KIND"},
               {"HOLDS", number},
               {"NOW", number},
               {"THEN", number},
               {""}});
  for (std::size_t index = 0; index < std::min(changes.size(), kShownChanges); ++index) {
    const Json& change = changes[index];
    const Resource resource = model::resource_field(change, "resource");
    const auto amount = [&](const char* key) { return amount_text(resource, optional_field<Count>(change, key)); };
    const model::JobName job = model::job_fields(change);
    table.add_plain({job.empty() ? text_field(change, "cgroup") : "job " + job.shown(), change.at("device"),
                     key_of(resource), change.at("kind"), amount("held"), amount("before"), amount("after"),
                     is_over(change) ? "OVER" : ""});
  }
  table.print();
  if (changes.size() > kShownChanges)
    print_line(fmt::format("{} more are left out; --json has them all.", changes.size() - kShownChanges));
}

int try_reload(const Arguments& arguments) {
  const std::string path = daemons_policy_path();
  Json reply = call("PreviewReload");
  const std::string before = reply.at("policy_before");
  const std::string after = reply.at("policy_after");
  const auto files = policy::load(path, policy::IfMissing::go_on);
  if (!files) throw Failure(files.error());
  print_warnings(path, *files);
  const RecentPeaks recent = read_peaks(arguments);
  Refusals refusals = recent.refusals_under(*files);
  // Those whom only the change would refuse matter most.
  std::set<std::uint32_t> refused_already;
  if (const auto file = policy::parse_file(before, "the policy in force")) {
    const policy::Policy in_force{{*file}};
    for (const auto& [record, excess] : recent.refusals_under(in_force).refused) refused_already.insert(record.job);
  }
  const auto is_new = [&](const auto& each) { return !refused_already.contains(each.first.job); };
  const auto old = static_cast<std::size_t>(
      refusals.refused.end() - std::stable_partition(refusals.refused.begin(), refusals.refused.end(), is_new));
  Json replay = refusals.json();
  replay["newly_refused"] = refusals.refused.size() - old;
  replay["truncated"] = recent.is_cut;
  const auto changes = reply.at("limits").get<std::vector<Json>>();
  std::vector<Json> over;
  std::ranges::copy_if(changes, std::back_inserter(over), is_over);
  if (arguments.json) {
    print_json({{"dry_run", true},
                {"changed", reply.at("changed")},
                {"rules", reply.at("rules")},
                {"added", lines_only_in(after, before)},
                {"removed", lines_only_in(before, after)},
                {"limits", changes},
                {"over", over},
                {"replay", replay}});
    return 0;
  }
  if (reply.at("changed") == false) print_line("The files say the same as the policy in force.");
  const std::vector<std::string> removed = lines_only_in(before, after);
  const std::vector<std::string> added = lines_only_in(after, before);
  for (const std::string& line : removed) print_line("- " + line);
  for (const std::string& line : added) print_line("+ " + line);
  if (reply.at("changed") == true && removed.empty() && added.empty()) print_line("The order of the rules changes.");
  print_line("");
  changes.empty() ? print_line("No limit of a running job changes.") : print_changes(changes);
  if (!over.empty()) print_line("A job that is OVER keeps what it holds, and could create no more of it.");
  print_line("");
  for (const std::string& line : refusals.lines()) print_line(line);
  if (old != 0) print_line(fmt::format("The policy in force would refuse the last {} of those too.", old));
  if (recent.is_cut) print_line(fmt::format("Only the newest {} records were replayed.", recent.records.size()));
  print_line("This was a dry run; nothing has changed.");
  return 0;
}

}  // namespace

int check(const Arguments& arguments) {
  const std::string path = arguments.file.value_or(policy::kDefaultPolicyPath);
  const auto loaded = policy::load(path, arguments.file ? policy::IfMissing::fail : policy::IfMissing::go_on);
  if (!loaded) {
    if (arguments.json) print_json({{"ok", false}, {"error", from_bytes(to_bytes(loaded.error()))}});
    print_line(loaded.error(), stderr);
    return kExitProblem;
  }
  const std::vector<std::string> warnings = print_warnings(path, *loaded);
  if (arguments.json) {
    print_json({{"ok", true}, {"policy", Json::parse(policy::to_file_text(loaded->merged()))}, {"warnings", warnings}});
  } else if (loaded->files.empty()) {
    print_line(fmt::format("There is no {}, so everything is counted and nothing is limited.", path));
  } else {
    for (const policy::File& file : loaded->files) {
      print_line(fmt::format("{}: ok, {} rule{}", file.path, file.rules.size(), file.rules.size() == 1 ? "" : "s"));
    }
  }
  return 0;
}

int reload(const Arguments& arguments) {
  if (arguments.dry_run) return try_reload(arguments);
  const std::string path = daemons_policy_path();
  const Json reply = call("Reload");
  if (const auto files = policy::load(path, policy::IfMissing::go_on)) print_warnings(path, *files);
  if (has_runtime_flag(kDisabledFlag)) warn_of_disabled_limits();
  const std::string outcome = !reply.contains("changed")    ? ""
                              : reply.at("changed") == true ? " The policy has changed."
                                                            : " Nothing has changed.";
  arguments.json ? print_json(reply)
                 : print_line(fmt::format("Reloaded: {}.{}", counted(reply.at("rules"), "rule"), outcome));
  return 0;
}

}  // namespace rdmacg::cli
