// Turns recorded peaks into a policy.
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "cli/records/peaks.h"
#include "model/node_report.h"
#include "policy/fit.h"
#include "policy/writer.h"

namespace rdmacg::cli {
namespace {

// What a rule applies to. The more general sorts first, as it must stand in a policy.
struct Subject {
  std::string cgroup;
  model::Match match;
  std::string device = "*";

  bool operator<(const Subject& other) const {
    const auto narrowness = [](const Subject& each) { return std::pair(each.match.size(), each.device != "*"); };
    if (cgroup != other.cgroup) return cgroup < other.cgroup;
    if (narrowness(*this) != narrowness(other)) return narrowness(*this) < narrowness(other);
    return std::tie(match, device) < std::tie(other.match, other.device);
  }
};

using Subjects = std::set<Subject>;
using Evidence = std::map<Subject, std::vector<const PeakRecord*>>;

// A subject gets the peaks of every cgroup that had its pattern, whatever the mode and the devices of that rule were.
Evidence evidence_for(const Subjects& subjects, const std::vector<PeakRecord>& records) {
  Evidence evidence;
  for (const PeakRecord& record : records) {
    const model::GroupReport& group = record.head.group;
    std::set<std::string> patterns{group.preset, group.path};
    for (const model::RuleMatch& rule : group.rules) patterns.insert(rule.cgroup);
    // Storage is meant to have no limit.
    if (std::ranges::any_of(group.rules, &model::RuleMatch::may_use_reserve) && group.kind != model::GroupKind::job)
      continue;
    for (const std::string& pattern : patterns) {
      for (auto subject = subjects.lower_bound({pattern}); subject != subjects.end() && subject->cgroup == pattern;
           ++subject) {
        const auto has_device = [&](const auto& entry) { return glob_matches(subject->device, entry.first); };
        if (policy::misfit(subject->match, group.labels).empty() && std::ranges::any_of(record.peaks, has_device))
          evidence[*subject].push_back(&record);
      }
    }
  }
  // The peak of a lasting cgroup that only holds jobs tells how busy the node has been, and not what a job needs.
  std::erase_if(evidence, [](const auto& entry) {
    return std::ranges::all_of(entry.second, [](const PeakRecord* each) {
      return each->head.group.overlaps && each->head.group.preset.empty() && each->head.id == 0;
    });
  });
  return evidence;
}

// That of the first kind of subject that has any: observing rules, enforcing rules, earlier rules, presets, cgroups.
Evidence choose_evidence(const Arguments& arguments, const std::vector<PeakRecord>& records) {
  std::array<Subjects, 5> kinds;
  auto& [observing, enforcing, recorded, presets, cgroups] = kinds;
  // Only root is told the rules in force.
  for (const model::RuleReport& rule : arguments.is_fleet()
                                           ? std::vector<model::RuleReport>()
                                           : call("Describe").at("rules").get<std::vector<model::RuleReport>>()) {
    (rule.observes ? observing : enforcing).insert({rule.cgroup, rule.match, rule.device});
  }
  for (const PeakRecord& record : records) {
    const model::GroupReport& group = record.head.group;
    for (const model::RuleMatch& rule : group.rules) {
      // What `set` made for one job is no rule for others.
      if (group.job.empty() || rule.cgroup != group.path) recorded.insert({rule.cgroup, rule.match, rule.device});
    }
    if (!group.preset.empty()) presets.insert({group.preset});
    // In a rule, the "*" of such a name would match other cgroups too.
    if (!group.overlaps && !contains(group.path, "*")) cgroups.insert({group.path});
  }
  for (const Subjects& subjects : kinds) {
    if (Evidence evidence = evidence_for(subjects, records); !evidence.empty()) return evidence;
  }
  return {};
}

// A table can run short if it has a size. Of a device that no node has told of, the usual tables are taken to have one.
bool can_run_short(const RecentPeaks& recent, const std::string& device, Resource resource) {
  const auto known = recent.tables.find(device);
  return known != recent.tables.end() ? known->second[resource].has_value()
                                      : info_of(resource).has_table && resource != Resource::uar;
}

struct Sampled {
  std::vector<policy::Observation> jobs;
  std::vector<const PeakRecord*> records;  // of each
};

// A job counts once, with its highest peak on any node and device.
Sampled sample(const RecentPeaks& recent, const std::vector<const PeakRecord*>& records, const std::string& glob,
               Resource resource) {
  Sampled sampled;
  std::map<std::string_view, std::size_t> places;
  for (const PeakRecord* record : records) {
    const model::GroupReport& group = record->head.group;
    for (const auto& [device, peaks] : record->peaks) {
      if (peaks[resource] == 0 || !glob_matches(glob, device) || !can_run_short(recent, device, resource)) continue;
      const auto [place, is_new] = places.try_emplace(record->key, sampled.jobs.size());
      sampled.jobs.resize(places.size());
      sampled.records.resize(places.size());
      if (peaks[resource] <= sampled.jobs[place->second].peak) continue;
      sampled.jobs[place->second] = {peaks[resource], group.cpus.value_or(0), policy::gpus_of(group.labels),
                                     peaks[Resource::hca_handle]};
      sampled.records[place->second] = record;
    }
  }
  return sampled;
}

std::string fit_text(Resource resource, const policy::Fit& fit, const Sampled& sampled) {
  constexpr std::size_t kNamedOutliers = 5;
  std::string text =
      fmt::format("  {} {}{}: the highest peak was {}{}", key_of(resource), policy::to_string(resource, fit.limit),
                  fit.limit.scales() ? ", at least " + amount_text(resource, fit.limit.least) : "",
                  amount_text(resource, fit.highest), fit.grows_with_width ? "; has room for a job twice as wide" : "");
  std::vector<std::size_t> outliers = fit.outliers;
  std::ranges::sort(outliers, std::greater(), [&](std::size_t index) { return sampled.jobs[index].peak; });
  for (std::size_t place = 0; place < std::min(outliers.size(), kNamedOutliers); ++place) {
    text +=
        fmt::format("{}{} ({})", place == 0 ? "; outliers left out: " : ", ", sampled.records[outliers[place]]->name(),
                    amount_text(resource, sampled.jobs[outliers[place]].peak));
  }
  return outliers.size() > kNamedOutliers ? fmt::format("{} and {} more", text, outliers.size() - kNamedOutliers)
                                          : text;
}

policy::Rule rule_for(const Subject& subject, const std::vector<const PeakRecord*>& records, const RecentPeaks& recent,
                      const Arguments& arguments) {
  policy::Rule rule{.cgroup = subject.cgroup,
                    .device = subject.device,
                    .terminate_after = arguments.terminate_after,
                    .match = subject.match};
  std::map<std::string_view, bool> jobs;
  for (const PeakRecord* record : records) jobs[record->key] |= record->was_refused;
  const auto refused = std::ranges::count_if(jobs, [](const auto& job) { return job.second; });
  complain(fmt::format("{}{}: from the peaks of {}, with {}% headroom{}", rule.cgroup,
                       rule.match.empty() ? "" : " with " + policy::match_text(rule.match),
                       counted(jobs.size(), "cgroup"), arguments.headroom_percent,
                       refused == 0 ? "" : fmt::format("; {} had refusals, and wanted more than that", refused)));
  // A kind that nobody used gets no limit. Nor does registered memory, which GPU jobs have no bound on.
  for (const Resource resource : kResources) {
    const Sampled sampled =
        resource == Resource::mr_mem ? Sampled() : sample(recent, records, subject.device, resource);
    if (sampled.jobs.empty()) continue;
    const policy::Fit fit = policy::fit_limit(sampled.jobs, arguments.percentile, arguments.headroom_percent);
    rule.limits[resource] = fit.limit;
    print_line(fit_text(resource, fit, sampled), stderr);
  }
  return rule;
}

}  // namespace

int suggest(const Arguments& arguments) {
  const RecentPeaks recent = read_peaks(arguments);
  policy::File file;
  for (const auto& [subject, records] : choose_evidence(arguments, recent.records)) {
    if (policy::Rule rule = rule_for(subject, records, recent, arguments); rule.limits != policy::LimitSet{})
      file.rules.push_back(std::move(rule));
  }
  if (file.rules.empty()) {
    std::ignore = recent.coverage.complain();
    throw Failure("no peaks are on record; run some jobs that use RDMA first");
  }
  if (recent.is_cut) complain(fmt::format("only the newest {} records were read", recent.records.size()));
  const policy::Policy suggested{{file}};
  std::vector<std::string> lines = recent.refusals_under(suggested).lines();
  lines.front().insert(0, "rdmactl: under this policy, ");
  for (const std::string& line : lines) print_line(line, stderr);
  std::fputs(policy::to_file_text(file).c_str(), stdout);
  return recent.coverage.complain();
}

}  // namespace rdmacg::cli
