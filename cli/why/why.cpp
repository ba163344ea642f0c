// `why`, and its answer for this node.
#include <sys/utsname.h>

#include <set>

#include "base/files.h"
#include "base/text.h"
#include "base/version.h"
#include "causes/findings.h"
#include "cli/common/client.h"
#include "cli/common/output.h"
#include "cli/why/choice.h"
#include "cli/why/many_nodes.h"
#include "cli/why/process_limits.h"

namespace rdmacg::cli {
namespace {

// What this node knows of the target.
struct OwnFindings {
  std::vector<model::Event> events;
  bool was_metered = false;
  std::vector<std::string> limits_reached;        // by its processes now
  std::optional<model::Connections> connections;  // of its latest record
  std::size_t overcome = 0;                       // events that are left out
};

// By job, or else by cgroup.
using KnownRecords = std::map<std::pair<std::string, std::string>, std::vector<model::Finished>>;

// Its latest finished records, and then its live groups as if they had ended now.
std::vector<model::Finished> records_of(const Filter& target, std::size_t count) {
  std::vector<model::Finished> records;
  each_finished(target.parameters(), count, [&](model::Finished& record) { records.push_back(std::move(record)); });
  each_visible_group(
      target, [&](model::GroupReport& group) { records.push_back({.ended = wall_time(), .group = std::move(group)}); });
  return records;
}

// Each job or cgroup that is not in `records` takes two questions, so only the latest few are asked about.
std::size_t drop_overcome(std::vector<model::Event>& events, KnownRecords records) {
  constexpr std::size_t kMostAsked = 16;
  const auto key_of_job = [](const model::Event& event) {
    return event.job.empty() ? std::pair(std::string(), event.cgroup) : std::pair(event.job.label(), std::string());
  };
  for (auto event = events.rbegin(); event != events.rend() && records.size() < kMostAsked; ++event) {
    if (!may_be_overcome(*event) || records.contains(key_of_job(*event))) continue;
    const Filter target = event->job.empty() ? Filter{.cgroup = event->cgroup} : Filter{.job = event->job.label()};
    records[key_of_job(*event)] = records_of(target, kExplained);
  }
  return std::erase_if(events, [&](const model::Event& event) {
    return std::ranges::any_of(records[key_of_job(event)], [&](const model::Finished& record) {
      const bool is_its = (!event.job.empty() || record.group.path == event.cgroup) &&
                          record.group.started < event.last_time + std::chrono::minutes(1);
      return is_its && is_overcome(event, record.group.connections);
    });
  });
}

OwnFindings search_this_node(const Filter& filter) {
  constexpr std::size_t kSearchedRecords = 20;
  constexpr std::size_t kMostProcesses = 256;
  OwnFindings found{newest_events(filter, kSearched)};
  const Filter target{.cgroup = filter.cgroup, .job = filter.job};
  KnownRecords known;
  if (target.has_target()) {
    JobIndex jobs;
    WallTime latest;
    std::vector<model::Finished>& records = known[{target.job.value_or(""), target.cgroup.value_or("")}];
    records = records_of(target, kSearchedRecords);
    for (const model::Finished& record : records) {
      found.was_metered |= !filter.pid && (record.id != 0 || record.group.started);
      jobs.number_of(record);
      if (record.group.connections.empty() || filter.pid || record.ended < latest) continue;
      latest = record.ended;
      found.connections = record.group.connections;
    }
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
    if (is_unknown && error.kind == DaemonError::Kind::not_found)
      throw Error(fmt::format("{} on this node; {}", no_record_of(target),
                              model::is_pod_name(target.job.value_or("")) && !contains(target.job.value_or(""), "*")
                                  ? fmt::format("for the pods of a Job or a Deployment, try --pod {}",
                                                shell_word(target.job.value_or("") + "-*"))
                                  : "a program that finds no provider library for the device leaves none"));
    if (is_unknown) throw;
  }
  found.overcome = drop_overcome(found.events, std::move(known));
  found.was_metered |= filter.has_target() && !pids.empty();
  for (const pid_t pid : pids) {
    if (found.limits_reached.size() < kExplained)
      std::ranges::move(limits_reached_by(pid, true), std::back_inserter(found.limits_reached));
  }
  if (filter.pid && pids.empty()) found.limits_reached = limits_reached_by(*filter.pid, false);
  return found;
}

void print_connections(const model::Connections& connections) {
  if (connections.port_changes.empty() && connections.port_errors.empty())
    print_line("Its ports did not change, and counted no failed work request. Not every device counts every kind.");
  for (const model::PortChange& change : connections.port_changes) print_line(port_change_text(change));
  for (const auto& [port, rises] : connections.port_errors) {
    std::vector<std::string> list;
    for (const auto& [counter, rise] : rises) list.push_back(fmt::format("{} by {}", counter, rise));
    print_line(fmt::format("While it ran, counters of {} rose: {}. They count every user of the port.", port,
                           join(list, ", ")));
  }
  if (const model::Exit* last = connections.exits.empty() ? nullptr : &connections.exits.back();
      last != nullptr && !last->is_clean())
    print_line(fmt::format("At {}, {}[{}] {}.", local_time(last->time), last->command, last->pid, exit_text(*last)));
}

void print_no_failure(const Filter& filter, const OwnFindings& found, const model::MeterTraits& meter) {
  print_line(fmt::format("{}. {}", no_failure_of(filter),
                         meter.meters_every_process ? "Every process is metered."
                         : found.was_metered        ? "It was metered."
                                                    : "Only programs with the shim are metered."));
  if (found.overcome != 0)
    print_line(fmt::format("It got over {}, which rdmactl events lists.", counted(found.overcome, "failed attempt")));
  if (!found.limits_reached.empty()) return;
  print_line(meter.meters_every_process
                 ? "That rules out rdmacg's limits, and any open, create, ibv_modify_qp or rdma_cm command that the "
                   "kernel refused."
                 : "That rules out rdmacg's limits, and any create or ibv_modify_qp that the kernel refused. Only the "
                   "kernel meter sees opens, rdma_cm and connections that fail.");
  if (found.connections) print_connections(*found.connections);
  print_line("What fails before it reaches the kernel leaves no record. If something did, suspect:");
  for (const std::string& cause : unseen_causes(device_uses())) print_line("- " + cause);
  print_line("To look for a leak, use rdmactl history --timeline.");
}

void why_on_this_node(const Filter& filter, bool as_json) {
  const OwnFindings found = search_this_node(filter);
  const model::MeterTraits meter = meter_in_charge();
  std::vector<ExplainedEvent> chosen = explain_here(most_telling(found.events), situation_of(meter, found.events));
  if (as_json) {
    const bool has_no_clue = chosen.empty() && found.limits_reached.empty();
    return print_json({{"events", chosen},
                       {"overcome", found.overcome},
                       {"limits_reached", found.limits_reached},
                       {"suspects", has_no_clue ? unseen_causes(device_uses()) : std::vector<std::string>()}});
  }

  drop_repeated_advice(chosen);
  if (chosen.empty()) print_no_failure(filter, found, meter);
  const bool has_more = found.events.size() > chosen.size();
  if (has_more)
    print_line(
        fmt::format("The latest {} of {} events; rdmactl events lists them all.", chosen.size(), found.events.size()));
  for (const ExplainedEvent& explained : chosen) {
    if (&explained != &chosen.front() || has_more) print_line("");
    print_explained(explained);
  }
  if (!chosen.empty() && found.connections && std::ranges::all_of(found.events, causes::is_harmless)) {
    print_line("");
    print_connections(*found.connections);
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
