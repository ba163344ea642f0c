#include "cli/records/peaks.h"

#include "cli/common/groups.h"
#include "cli/common/output.h"
#include "cli/records/job_index.h"
#include "cli/records/pool_replay.h"
#include "model/json_fields.h"

namespace rdmacg::cli {
namespace {

// The newest so many are enough for a percentile.
constexpr std::size_t kRecordsOfThisNode = 5000;
constexpr std::size_t kRecordsOfEachNode = 1000;
constexpr std::size_t kRecordsInAll = 100'000;
constexpr std::size_t kNamedRefusals = 10;

PeakRecord peaks_of(model::Finished& record, JobIndex& jobs) {
  PeakRecord peaks{jobs.number_of(record)};
  each_usage(record.group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
    if (usage.peak != 0 && (peaks.peaks.empty() || peaks.peaks.back().first != device))
      peaks.peaks.emplace_back(device, PerResource<Count>());
    if (usage.peak != 0) peaks.peaks.back().second[resource] = usage.peak;
    if (usage.refused != 0) peaks.refusals.push_back({device, resource, usage});
  });
  record.group.devices.clear();
  peaks.head = std::move(record);
  return peaks;
}

}  // namespace

std::string name_of(const PeakRecord& record) {
  const std::string owner = owner_of(record.head.group);
  return fmt::format("{}{}", title_of(record.head.group), owner == "-" ? "" : " of " + owner);
}

std::vector<std::string> Refusals::lines() const {
  std::vector<std::string> lines{fmt::format("{} of {} would have been refused{}", refused.size(),
                                             counted(jobs, "recent job"), refused.empty() ? "." : ":")};
  for (const auto& [record, excess] : refused) {
    if (lines.size() > kNamedRefusals) {
      lines.push_back(fmt::format("  and {} more", refused.size() - kNamedRefusals));
      break;
    }
    lines.push_back(fmt::format("  {}: {} {} on {}{}, with {} {}", name_of(record), key_of(excess.resource),
                                amount_text(excess.resource, excess.peak), excess.device,
                                excess.was_refused ? " and wanted more" : "",
                                excess.guarantee.empty() ? "a limit of" : "its guarantee and the pool leaving it",
                                amount_text(excess.resource, excess.limit)));
  }
  if (held_back != 0)
    lines.push_back(fmt::format("A lower limit stopped {}, so it is unknown whether these limits are enough for {}.",
                                counted(held_back, refused.empty() ? "job" : "other job"),
                                held_back == 1 ? "it" : "them"));
  if (without_cpus != 0)
    lines.push_back(
        fmt::format("The CPUs of {} are not on record, so no limit for each CPU was tried on those.", without_cpus));
  return lines;
}

Json Refusals::json() const {
  Json list = Json::array();
  for (const auto& [record, excess] : refused) {
    Json& entry = list.emplace_back(Json{{"host", record.head.host},
                                         {"cgroup", record.head.group.path},
                                         {"uid", or_null(record.head.group.uid)},
                                         {"device", excess.device},
                                         {"resource", key_of(excess.resource)},
                                         {"peak", excess.peak},
                                         {"limit", excess.limit},
                                         {"wanted_more", excess.was_refused},
                                         {"source", excess.rule != nullptr     ? excess.rule->source
                                                    : excess.guarantee.empty() ? "request"
                                                                               : excess.guarantee}});
    model::put_job(entry, record.head.group.job);
  }
  return {{"jobs", jobs}, {"refused", list}, {"held_back", held_back}, {"truncated", is_cut}};
}

Refusals RecentPeaks::refusals_under(const policy::Policy& policy) const {
  const Replay replay(policy, [&](const std::string& device, Resource resource) {
    return tables.contains(device) ? tables.at(device)[resource] : std::nullopt;
  });
  const bool needs_cpus = std::ranges::any_of(policy.rules(), [](const policy::Rule* rule) {
    return policy::has_limit(rule->limits, [](auto kind) { return kind == policy::Limit::Kind::per_cpu; });
  });
  Refusals result{.is_cut = is_cut};
  std::set<std::uint32_t> jobs;
  std::set<std::uint32_t> refused;
  std::set<std::uint32_t> held_back;
  for (const PeakRecord& record : records) {
    model::GroupReport group = record.head.group;
    for (const auto& [device, peaks] : record.peaks) {
      model::DeviceUsage& usage = group.devices[device];
      for (const Resource resource : kResources) usage[resource] = model::Usage{.peak = peaks[resource]};
    }
    for (const auto& [device, resource, usage] : record.refusals) {
      group.devices[device][resource] = usage;
      if (met_own_limit(resource, usage) && !group.overlaps) held_back.insert(record.job);
    }
    const std::optional<Replay::Excess> excess = replay.excess_of(group);
    if ((excess || !group.overlaps) && jobs.insert(record.job).second && needs_cpus && !group.cpus)
      ++result.without_cpus;
    if (excess && refused.insert(record.job).second) result.refused.emplace_back(record, *excess);
  }
  std::map<std::string, std::vector<const PeakRecord*>> by_host;
  const bool has_guarantee = policy.has_guarantee();
  for (const PeakRecord& record : records) {
    if (has_guarantee && !replay.may_use_reserve(record.head.group)) by_host[record.head.host].push_back(&record);
  }
  for (const NodeState& node : nodes) {
    for (const auto& [record, excess] : replay_guarantee(policy, node, by_host[node.host])) {
      if (refused.insert(record->job).second) result.refused.emplace_back(*record, excess);
    }
  }
  result.jobs = jobs.size();
  result.held_back = std::ranges::count_if(held_back, [&](std::uint32_t job) { return !refused.contains(job); });
  std::ranges::stable_sort(result.refused, std::greater(), [](const auto& each) { return each.second.factor(); });
  return result;
}

Option add_days(CommandLine& line, unsigned& days) {
  return line.number("--days", days, {1, 3650}, "How far back to look");
}

RecentPeaks read_peaks(const Sources& sources, const Filter& target, unsigned days) {
  Selection selection{target, sources.nodes ? kRecordsOfEachNode : kRecordsOfThisNode};
  selection.filter.since = wall_time() - std::chrono::days(days);
  selection.with_devices = true;
  RecentPeaks recent;
  JobIndex jobs;
  std::multimap<WallTime, PeakRecord> newest;
  std::map<std::string, std::size_t> read_of_host;
  const auto take = [&](model::Finished& record) {
    recent.is_cut |= sources.files.empty() && ++read_of_host[record.host] > selection.last - 1;
    const WallTime ended = record.ended;
    if (PeakRecord peaks = peaks_of(record, jobs); !peaks.peaks.empty() || !peaks.refusals.empty())
      newest.emplace(ended, std::move(peaks));
    if (newest.size() <= kRecordsInAll) return;
    newest.erase(newest.begin());
    recent.is_cut = true;
  };
  const auto note_sizes = [&](NodeState& node) {
    for (const model::DeviceUse& device : node.devices) {
      PerResource<std::optional<Count>>& sizes = recent.tables[device.name];
      for (const Resource resource : kResources) {
        const model::TableUse& table = device.tables[resource];
        sizes[resource] = tighter(sizes[resource], table.capacity);
        model::TableUse& largest = recent.largest_tables[device.name][resource];
        if (table.capacity > largest.capacity) largest = table;
      }
    }
    recent.nodes.push_back(std::move(node));
  };
  recent.coverage = read_records(sources, selection, {.finished = take, .running = take, .node = note_sizes});
  while (!newest.empty()) recent.records.push_back(std::move(newest.extract(newest.begin()).mapped()));
  return recent;
}

}  // namespace rdmacg::cli
