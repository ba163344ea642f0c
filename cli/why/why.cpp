// Chooses the events that tell the most.
#include <sys/utsname.h>

#include <set>

#include "base/files.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/common/client.h"
#include "cli/common/output.h"
#include "cli/records/job_index.h"
#include "cli/records/sources.h"
#include "cli/why/explained_event.h"
#include "cli/why/process_limits.h"

namespace rdmacg::cli {
namespace {

constexpr std::size_t kExplained = 5;
constexpr std::size_t kSearched = 1000;

// Known causes come before other errors. Observations, and errors that middleware provokes on purpose, come last.
enum class Rank { known_cause, other_error, harmless };

Rank rank_of(const model::Event& event) {
  if (model::is_harmless(event)) return Rank::harmless;
  return event.cause == model::Cause::error ? Rank::other_error : Rank::known_cause;
}

// The newest few of the best ranks, and always the latest real failure. Takes them oldest first, and returns them so,
// but with the harmless ones last.
std::vector<model::Event> most_telling(std::vector<model::Event> events) {
  std::reverse(events.begin(), events.end());
  const auto latest =
      std::ranges::find_if(events, [](const model::Event& event) { return rank_of(event) != Rank::harmless; });
  const std::int64_t latest_id = latest == events.end() ? 0 : latest->id;
  std::ranges::stable_sort(events, {}, rank_of);
  std::vector<model::Event> chosen;
  for (model::Event& event : events) {
    if (chosen.size() < kExplained || event.id == latest_id) chosen.push_back(std::move(event));
  }
  std::ranges::sort(chosen, {}, [](const model::Event& event) {
    return std::tuple(model::is_harmless(event), event.last_time, event.id);
  });
  return chosen;
}

// An id that has come round again means its latest job. `jobs` has the records of that id.
void drop_earlier_jobs(JobIndex& jobs, std::vector<model::Event>& events) {
  for (const model::Event& event : events) jobs.number_of(event);
  const std::size_t dropped =
      std::erase_if(events, [&](const model::Event& event) { return jobs.is_superseded(jobs.number_of(event)); });
  if (dropped != 0)
    complain(fmt::format("an earlier job had that id, and {}; see rdmactl events", counted(dropped, "event")));
}

void require_one_cluster(const std::vector<model::Event>& events, const std::string& target) {
  std::set<std::string> clusters;
  for (const model::Event& event : events) clusters.insert(event.job.cluster);
  clusters.erase("");
  if (clusters.size() > 1)
    throw UsageError(fmt::format("there is a {} in each of {}; choose one with --cluster", target,
                                 join({clusters.begin(), clusters.end()}, ", ")));
}

std::string no_record_of(const Filter& filter) {
  return fmt::format("no record of {}{}", filter.target_name(), geteuid() == 0 ? "" : " that you may see");
}

std::string no_failure_of(const Filter& filter) {
  return "No failed create is on record" + (filter.has_target() ? " for " + filter.target_name() : "");
}

// One failure makes others on other nodes, so the first is the one to read. Of the rest, each kind is told once.
std::vector<model::Event> first_of_each_kind(const std::vector<model::Event>& events) {
  std::set<std::tuple<model::Cause, std::string, Resource>> kinds;
  std::vector<model::Event> chosen;
  for (const model::Event& event : events) {
    if (chosen.size() < kExplained && kinds.emplace(event.cause, event.finding, event.resource).second)
      chosen.push_back(event);
  }
  return chosen;
}

Json events_json(const std::vector<ExplainedEvent>& list) {
  Json json = Json::array();
  for (const ExplainedEvent& explained : list) json.push_back(json_of(explained));
  return json;
}

int why_on_many_nodes(const Sources& sources, const Filter& filter, bool as_json) {
  std::vector<model::Event> events;
  std::map<std::string, model::MeterTraits> meters;
  Visitor visitor{.event = [&](model::Event& event) { events.push_back(std::move(event)); },
                  .node = [&](NodeState& node) { meters[node.host] = node.meter; }};
  JobIndex jobs;
  std::set<std::string> ended_on;
  bool has_record = false;
  if (filter.job) {
    visitor.running = [&](model::Finished& record) {
      has_record = true;
      jobs.number_of(record);
    };
    visitor.finished = [&](model::Finished& record) {
      ended_on.insert(record.host);
      visitor.running(record);
    };
  }
  const Coverage coverage = read_records(sources, {filter, filter.has_target() ? kSearched : kSearched / 10}, visitor);
  const std::string nodes = counted(coverage.hosts.size(), "node");
  if (filter.job && events.empty() && !has_record) {
    std::ignore = coverage.report_gaps();
    throw Error(fmt::format("{} on {}{}", no_record_of(filter), nodes,
                            sources.files.empty() ? "" : "; exports have a running job only once it has been refused"));
  }
  if (filter.job) {
    drop_earlier_jobs(jobs, events);
    require_one_cluster(events, filter.target_name());
  }
  std::ranges::stable_sort(events, {},
                           [](const model::Event& event) { return std::pair(model::is_harmless(event), event.time); });

  std::vector<std::string> failed_on;
  for (const model::Event& event : events) {
    if (!model::is_harmless(event) && std::ranges::count(failed_on, event.host) == 0) failed_on.push_back(event.host);
  }
  std::vector<ExplainedEvent> chosen;
  for (const model::Event& event : filter.has_target() ? first_of_each_kind(events) : most_telling(events))
    chosen.push_back({event, explain(event, {meters[event.host], ended_on.contains(event.host)})});

  if (as_json) {
    Json json{{"events", events_json(chosen)}, {"failed_on", failed_on}, {"first_failure", nullptr}};
    if (!failed_on.empty())
      json["first_failure"] = {{"host", failed_on.front()}, {"time", format_time(events.front().time)}};
    print_json(coverage.added_to(json));
    return coverage.report_gaps();
  }
  if (failed_on.empty()) {
    print_line(fmt::format("{} on {}.", no_failure_of(filter), nodes));
  } else if (filter.has_target()) {
    print_line(fmt::format("{} failed first on {}, at {}.", filter.target_name(), failed_on.front(),
                           local_time(events.front().time)));
    if (failed_on.size() > 1)
      print_line(fmt::format("Later it failed on {}.", node_list({failed_on.begin() + 1, failed_on.end()})));
  } else {
    print_line(fmt::format("Creates have failed on {}.", node_list(failed_on)));
  }
  for (const ExplainedEvent& explained : chosen) {
    print_line("");
    print_explained(explained);
  }
  if (events.size() > chosen.size())
    print_line(fmt::format("{} of {} events are shown; rdmactl events lists them all.", chosen.size(), events.size()));
  return coverage.report_gaps();
}

// What this node knows of the target.
struct OwnFindings {
  std::vector<model::Event> events;
  bool was_metered = false;
  std::vector<std::string> limits_reached;  // by its processes now
};

OwnFindings search_this_node(const Filter& filter) {
  constexpr std::size_t kSearchedRecords = 20;
  constexpr std::size_t kMostProcesses = 256;
  OwnFindings found{newest_events(filter, kSearched)};
  const Filter target{.cgroup = filter.cgroup, .job = filter.job};
  if (target.has_target()) {
    JobIndex jobs;
    const auto note = [&](const model::Finished& record) {
      found.was_metered |= !filter.pid && (record.id != 0 || record.group.started);
      jobs.number_of(record);
    };
    each_finished(target.parameters(), kSearchedRecords, note);
    each_visible_group(target,
                       [&](model::GroupReport& group) { note({.ended = wall_time(), .group = std::move(group)}); });
    if (filter.job) drop_earlier_jobs(jobs, found.events);
  }

  std::set<pid_t> pids;
  try {
    for (const model::ProcessReport& process : processes_of(filter)) {
      if (process.pid == filter.pid.value_or(process.pid) && pids.size() < kMostProcesses) pids.insert(process.pid);
    }
  } catch (const DaemonError& error) {
    // "No failures" must not be the answer about a job that does not exist, or that the caller may not see.
    const bool is_unknown = found.events.empty() && !found.was_metered;
    if (is_unknown && error.kind == DaemonError::Kind::not_found) throw Error(no_record_of(target) + " on this node");
    if (is_unknown) throw;
  }
  found.was_metered |= filter.has_target() && !pids.empty();
  for (const pid_t pid : pids) {
    if (found.limits_reached.size() < kExplained)
      std::ranges::move(limits_reached_by(pid, true), std::back_inserter(found.limits_reached));
  }
  if (filter.pid && pids.empty()) found.limits_reached = limits_reached_by(*filter.pid, false);
  return found;
}

void print_no_failure(const Filter& filter, const OwnFindings& found, const model::MeterTraits& meter) {
  print_line(fmt::format("{}. {}", no_failure_of(filter),
                         meter.meters_every_process ? "Every process is metered."
                         : found.was_metered        ? "It was metered."
                                                    : "Only programs with the shim are metered."));
  if (!found.limits_reached.empty()) return;
  print_line("A create that fails before it reaches the device leaves no record. If one failed, suspect:");
  for (const std::string& cause : unseen_causes()) print_line("- " + cause);
  print_line(
      "Of other verbs, only ibv_modify_qp and ibv_rereg_mr are recorded. To look for a leak, use rdmactl history "
      "--timeline.");
}

void why_on_this_node(const Filter& filter, bool as_json) {
  const OwnFindings found = search_this_node(filter);
  const model::MeterTraits meter = meter_in_charge();
  std::vector<ExplainedEvent> chosen;
  for (model::Event& event : most_telling(found.events)) chosen.push_back(explain_here(std::move(event), meter));
  if (as_json) {
    const bool has_no_clue = chosen.empty() && found.limits_reached.empty();
    return print_json({{"events", events_json(chosen)},
                       {"limits_reached", found.limits_reached},
                       {"suspects", has_no_clue ? unseen_causes() : std::vector<std::string>()}});
  }

  if (chosen.empty()) print_no_failure(filter, found, meter);
  const bool has_more = found.events.size() > chosen.size();
  if (has_more)
    print_line(
        fmt::format("The latest {} of {} events; rdmactl events lists them all.", chosen.size(), found.events.size()));
  for (const ExplainedEvent& explained : chosen) {
    if (&explained != &chosen.front() || has_more) print_line("");
    print_explained(explained);
  }
  if (!found.limits_reached.empty()) {
    if (!chosen.empty()) print_line("");
    print_line("These limits make creates fail before they reach the device:");
  }
  for (const std::string& limit : found.limits_reached) print_line("- " + limit);
  if (utsname system{}; !chosen.empty() && uname(&system) == 0) {
    print_line("");
    print_line(fmt::format("This is {}, with Linux {} and rdmacg {} on the {}.", host_name(), &system.release[0],
                           kVersion, in_words(meter.kind)));
  }
}

}  // namespace

int why(CommandLine& line) {
  Filter filter;
  Sources sources;
  add_target(line, filter);
  add_pid(line, filter);
  add_since(line, filter);
  add_sources(line, sources);
  line.parse({"rdmactl why", "rdmactl why --job 1234", "rdmactl why --job 1234 -w 'node[1-16]'"});
  if (sources.is_fleet()) return why_on_many_nodes(sources, filter, line.wants_json());
  why_on_this_node(filter, line.wants_json());
  return 0;
}

}  // namespace rdmacg::cli
