// Turns recorded peaks into a policy.
#include <set>

#include "base/text.h"
#include "cli/client.h"
#include "cli/groups.h"
#include "cli/output.h"
#include "model/node_report.h"
#include "model/peaks.h"
#include "policy/writer.h"

namespace rdmacg::cli {
namespace {

using model::Peaks;

// What a rule applies to: a pattern of cgroups and a glob of devices.
using Subject = std::pair<std::string, std::string>;
using Subjects = std::set<Subject>;
using Evidence = std::map<Subject, Peaks>;

void add_to(Peaks& sum, const Peaks& more) {
  for (const Resource resource : kResources)
    sum.highest[resource] = std::max(sum.highest[resource], more.highest[resource]);
  sum.cgroups += more.cgroups;
  sum.refused += more.refused;
}

// Empty if the group has used no device that matches.
std::optional<Peaks> peaks_of(const model::GroupReport& group, const std::string& glob) {
  Peaks peaks{.preset = group.preset, .rules = group.rules, .cgroup = group.path, .device = glob, .cgroups = 1};
  each_usage(group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
    if (!glob_matches(glob, device)) return;
    peaks.highest[resource] = std::max(peaks.highest[resource], usage.peak);
    if (usage.refused != 0) peaks.refused = 1;
  });
  return peaks.highest == PerResource<Count>{} ? std::nullopt : std::optional(std::move(peaks));
}

std::vector<Peaks> finished_peaks(const Arguments& arguments, bool by_cgroup) {
  Json parameters = target_parameters(arguments);
  parameters.update({{"days", arguments.days}, {"by_cgroup", by_cgroup}});
  return call("ListPeaks", parameters).at("peaks").get<std::vector<Peaks>>();
}

std::vector<model::GroupReport> live_cgroups(const Arguments& arguments) {
  try {
    std::vector<model::GroupReport> groups = live_groups(arguments).groups;
    std::erase_if(groups, [](const model::GroupReport& group) { return group.kind == model::GroupKind::run; });
    return groups;
  } catch (const Declined& error) {
    if (error.name != "io.rdmacg.NotFound") throw;
    return {};
  }
}

// The evidence for the first kind of subject that has any: observing rules, enforcing rules, earlier rules, presets.
// A subject gets the peaks of every cgroup that had its pattern, whatever the mode and the devices of that rule were.
Evidence by_rule(const Arguments& arguments, const std::vector<model::GroupReport>& live) {
  std::vector<Peaks> all = finished_peaks(arguments, false);
  std::set<std::string> globs{"*"};
  for (const Peaks& peaks : all) globs.insert(peaks.device);
  for (const model::GroupReport& group : live) {
    for (const model::RuleMatch& rule : group.rules) globs.insert(rule.device);
  }
  for (const model::GroupReport& group : live) {
    for (const std::string& glob : globs) {
      if (auto peaks = peaks_of(group, glob)) all.push_back(std::move(*peaks));
    }
  }

  Subjects observing;
  Subjects enforcing;
  Subjects recorded;
  Subjects presets;
  // Only root is told the rules, so other users start at `recorded`.
  for (const auto rules = call("Describe").at("rules").get<std::vector<model::RuleReport>>(); const auto& rule : rules)
    (rule.observes ? observing : enforcing).emplace(rule.cgroup, rule.device);
  Evidence evidence;
  for (const Peaks& peaks : all) {
    std::set<std::string> patterns;
    for (const model::RuleMatch& rule : peaks.rules) {
      recorded.emplace(rule.cgroup, rule.device);
      patterns.insert(rule.cgroup);
    }
    if (!peaks.preset.empty()) {
      presets.emplace(peaks.preset, "*");
      patterns.insert(peaks.preset);
    }
    for (const std::string& pattern : patterns) add_to(evidence[{pattern, peaks.device}], peaks);
  }

  for (const Subjects* kind : {&observing, &enforcing, &recorded, &presets}) {
    Evidence chosen = evidence;
    std::erase_if(chosen, [&](const auto& entry) { return !kind->contains(entry.first); });
    if (!chosen.empty()) return chosen;
  }
  return {};
}

Evidence by_cgroup(const Arguments& arguments, const std::vector<model::GroupReport>& live) {
  std::vector<Peaks> all = finished_peaks(arguments, true);
  const Principals principals(live);
  for (const model::GroupReport& group : live) {
    if (auto peaks = peaks_of(group, "*"); peaks && principals.contains(group.path)) all.push_back(std::move(*peaks));
  }
  Evidence evidence;
  for (const Peaks& peaks : all) {
    // In a rule, the "*" of such a name would match other cgroups too.
    if (!contains(peaks.cgroup, "*")) add_to(evidence[{peaks.cgroup, "*"}], peaks);
  }
  return evidence;
}

// Rounded up; bytes to a size that reads well.
Count with_headroom(Resource resource, Count peak, unsigned percent) {
  peak = std::min(peak, Count{1} << 48);
  const Count raised = peak + (peak * percent + 99) / 100;
  const Count step = resource != Resource::mr_mem ? 1
                     : raised >= Count{64} << 30  ? 1 << 30
                     : raised >= 64 << 20         ? 1 << 20
                                                  : 4096;
  return (raised + step - 1) / step * step;
}

}  // namespace

int suggest(const Arguments& arguments) {
  const std::vector<model::GroupReport> live = live_cgroups(arguments);
  Evidence evidence = by_rule(arguments, live);
  if (evidence.empty()) evidence = by_cgroup(arguments, live);
  if (evidence.empty()) throw Failure("no peaks are on record; run some jobs with the shim first");
  policy::File file;
  for (const auto& [subject, peaks] : evidence) {
    policy::Rule rule{.cgroup = subject.first, .device = subject.second, .terminate_after = arguments.terminate_after};
    // A kind that nobody used gets no limit, since 0 would forbid its first use.
    for (const Resource resource : kResources) {
      const Count peak = peaks.highest[resource];
      if (peak != 0)
        rule.limits[resource] =
            policy::Limit{policy::Limit::Kind::count, with_headroom(resource, peak, arguments.headroom_percent)};
    }
    file.rules.push_back(rule);
    print_line(
        fmt::format(
            "rdmactl: {}: the highest peaks of {} cgroup{}, with {}% headroom{}", rule.cgroup, peaks.cgroups,
            peaks.cgroups == 1 ? "" : "s", arguments.headroom_percent,
            peaks.refused == 0 ? "" : fmt::format("; {} had refusals, and wanted more than that", peaks.refused)),
        stderr);
  }
  std::fputs(policy::to_file_text(file).c_str(), stdout);
  return 0;
}

}  // namespace rdmacg::cli
