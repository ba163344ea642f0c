// Turns recorded peaks into a policy.
#include "base/text.h"
#include "cli/common/output.h"
#include "cli/records/fit.h"
#include "cli/records/peaks.h"
#include "policy/writer.h"

namespace rdmacg::cli {
namespace {

struct SuggestOptions {
  unsigned headroom_percent = 25;
  unsigned percentile = 95;
  std::optional<unsigned> terminate_after;
};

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
Evidence choose_evidence(const std::vector<model::RuleReport>& in_force, const std::vector<PeakRecord>& records) {
  std::array<Subjects, 5> kinds;
  auto& [observing, enforcing, recorded, presets, cgroups] = kinds;
  for (const model::RuleReport& rule : in_force)
    (rule.observes ? observing : enforcing).insert({rule.cgroup, rule.match, rule.device});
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

// A job that is no guide to what the others need.
struct LeftOut {
  const PeakRecord* record;
  Count peak;
};

struct Sampled {
  std::vector<Observation> jobs;
  std::vector<const PeakRecord*> records;  // of each
  Count table = 0;                         // the largest that they used
  std::vector<LeftOut> requests;
  std::vector<LeftOut> leaks;
};

const model::TableUse* table_on(const RecentPeaks& recent, const std::string& device, Resource resource) {
  const auto known = recent.largest_tables.find(device);
  return known == recent.largest_tables.end() ? nullptr : &known->second[resource];
}

// All that processes may have of it.
bool fills(const model::TableUse* table, Count peak) {
  const Count size = table == nullptr ? 0 : table->size().value_or(0);
  const Count kept = size == 0 ? 0 : table->reserve + table->kernel;
  return size > kept && model::is_full(peak, size - kept);
}

// A job counts once, with its highest peak on any node and device.
Sampled sample(const RecentPeaks& recent, const std::vector<const PeakRecord*>& records, const std::string& glob,
               Resource resource) {
  struct Highest {
    Observation seen;
    const PeakRecord* record = nullptr;
    bool has_asked = false;
    bool has_filled = false;
    bool was_refused = false;
  };
  Sampled sampled;
  std::map<std::uint32_t, Highest> jobs;
  for (const PeakRecord* record : records) {
    const model::GroupReport& group = record->head.group;
    for (const auto& [device, peaks] : record->peaks) {
      if (peaks[resource] == 0 || !glob_matches(glob, device) || !can_run_short(recent, device, resource)) continue;
      const model::TableUse* table = table_on(recent, device, resource);
      sampled.table = std::max(sampled.table, table == nullptr ? kMaxCount : table->capacity.value_or(kMaxCount));
      Highest& job = jobs[record->job];
      job.has_asked |=
          !group.request.empty() && policy::parse_request(group.request).value_or(policy::LimitSet())[resource];
      job.has_filled |= fills(table, peaks[resource]);
      job.was_refused |= std::ranges::count(record->refusals, resource, &PeakRecord::Refusal::resource) != 0;
      if (peaks[resource] <= job.seen.peak) continue;
      job.seen = {peaks[resource], group.cpus.value_or(0), policy::gpus_of(group.labels), peaks[Resource::hca_handle]};
      job.record = record;
    }
  }

  // A leak takes whatever it is allowed. An honest job that was refused is near the others, and stays: to leave it out
  // would lower a limit that is too low already.
  Count ordinary = 0;
  for (const auto& [number, job] : jobs) {
    if (!job.has_asked && !job.has_filled && !job.was_refused) ordinary = std::max(ordinary, job.seen.peak);
  }
  for (const auto& [number, job] : jobs) {
    const bool is_far_above =
        ordinary != 0 && static_cast<double>(job.seen.peak) > kOutlierFactor * static_cast<double>(ordinary);
    if (job.has_asked) {
      sampled.requests.push_back({job.record, job.seen.peak});
    } else if (job.has_filled || (job.was_refused && is_far_above)) {
      sampled.leaks.push_back({job.record, job.seen.peak});
    } else {
      sampled.jobs.push_back(job.seen);
      sampled.records.push_back(job.record);
    }
  }
  return sampled;
}

// "partition=gpu*, account=phys|chem"
std::string match_text(const model::Match& match) {
  std::vector<std::string> parts;
  parts.reserve(match.size());
  for (const auto& [key, globs] : match) parts.push_back(fmt::format("{}={}", key, join(globs, "|")));
  return join(parts, ", ");
}

// "; TITLE: job 1 of alice (600) and 2 more", or nothing.
std::string left_out_text(std::string_view title, Resource resource, std::vector<LeftOut> jobs) {
  constexpr std::size_t kNamedJobs = 5;
  std::ranges::stable_sort(jobs, std::greater(), &LeftOut::peak);
  std::string text;
  for (std::size_t place = 0; place < std::min(jobs.size(), kNamedJobs); ++place) {
    text += fmt::format("{}{} ({})", place == 0 ? fmt::format("; {}: ", title) : ", ", name_of(*jobs[place].record),
                        amount_text(resource, jobs[place].peak));
  }
  return jobs.size() > kNamedJobs ? fmt::format("{} and {} more", text, jobs.size() - kNamedJobs) : text;
}

std::string fit_text(Resource resource, const Fit& fit, const Sampled& sampled) {
  std::vector<LeftOut> outliers;
  outliers.reserve(fit.outliers.size());
  for (const std::size_t index : fit.outliers) outliers.push_back({sampled.records[index], sampled.jobs[index].peak});
  return fmt::format("{}{}: the highest peak was {}{}{}", policy::to_string(resource, fit.limit),
                     fit.limit.scales() ? ", at least " + amount_text(resource, fit.limit.least) : "",
                     amount_text(resource, fit.highest),
                     fit.is_capped          ? fmt::format("; the table has only {}", sampled.table)
                     : fit.grows_with_width ? "; has room for a job twice as wide"
                                            : "",
                     left_out_text("outliers left out", resource, outliers));
}

policy::Rule rule_for(const Subject& subject, const std::vector<const PeakRecord*>& records, const RecentPeaks& recent,
                      const SuggestOptions& options) {
  policy::Rule rule{.cgroup = subject.cgroup,
                    .device = subject.device,
                    .terminate_after = options.terminate_after,
                    .match = subject.match};
  std::map<std::uint32_t, bool> jobs;
  for (const PeakRecord* record : records) jobs[record->job] |= !record->refusals.empty();
  const auto refused = std::ranges::count_if(jobs, [](const auto& job) { return job.second; });
  complain(fmt::format("{}{}: from the peaks of {}, with {}% headroom{}", rule.cgroup,
                       rule.match.empty() ? "" : " with " + match_text(rule.match), counted(jobs.size(), "cgroup"),
                       options.headroom_percent,
                       refused == 0 ? "" : fmt::format("; {} had refusals, and wanted more than that", refused)));
  // A kind that nobody used gets no limit. Nor does registered memory, which GPU jobs have no bound on.
  for (const Resource resource : kResources) {
    const Sampled sampled =
        resource == Resource::mr_mem ? Sampled() : sample(recent, records, subject.device, resource);
    const std::string left_out = left_out_text("left out for their --rdma", resource, sampled.requests) +
                                 left_out_text("left out for taking all that they could", resource, sampled.leaks);
    if (sampled.jobs.empty()) {
      if (!left_out.empty()) print_line(fmt::format("  {} gets no limit{}", key_of(resource), left_out), stderr);
      continue;
    }
    const Fit fit = fit_limit(sampled.jobs, options.percentile, options.headroom_percent, sampled.table);
    rule.limits[resource] = fit.limit;
    print_line(fmt::format("  {} {}{}", key_of(resource), fit_text(resource, fit, sampled), left_out), stderr);
  }
  return rule;
}

}  // namespace

int suggest(CommandLine& line) {
  Filter target;
  Sources sources;
  SuggestOptions options;
  unsigned days = kDefaultDays;
  const auto take_headroom = [&](const std::string& text) {
    options.headroom_percent = number_in(text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0)), {0, 10000});
  };
  add_target(line, target);
  add_sources(line, sources);
  line.value("--headroom", "PERCENT", take_headroom, "Percent to add to each peak")
      .shows_default(std::to_string(options.headroom_percent));
  line.number("--percentile", options.percentile, {1, 100}, "Leave out jobs far above this one; 100 keeps all");
  add_days(line, days);
  line.number("--terminate-after", options.terminate_after, "Add this terminate_after to each rule");
  line.parse({"rdmactl suggest > suggested.json", "rdmactl suggest --headroom 50 -w 'node[1-500]'"});

  const RecentPeaks recent = read_peaks(sources, target, days);
  // Only root is told the rules in force.
  const auto in_force = sources.is_fleet() ? std::vector<model::RuleReport>() : describe_daemon().rules;
  policy::File file;
  for (const auto& [subject, records] : choose_evidence(in_force, recent.records)) {
    if (policy::Rule rule = rule_for(subject, records, recent, options); rule.limits != policy::LimitSet{})
      file.rules.push_back(std::move(rule));
  }
  if (file.rules.empty()) {
    std::ignore = recent.coverage.report_gaps();
    throw Error("no peaks are on record; run some jobs that use RDMA first");
  }
  if (recent.is_cut) complain(fmt::format("only the newest {} records were read", recent.records.size()));
  const policy::Policy suggested{{file}};
  std::vector<std::string> lines = recent.refusals_under(suggested).lines();
  lines.front().insert(0, "rdmactl: under this policy, ");
  for (const std::string& text : lines) print_line(text, stderr);
  std::fputs(policy::to_file_text(file).c_str(), stdout);
  return recent.coverage.report_gaps();
}

}  // namespace rdmacg::cli
