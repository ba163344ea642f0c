#include "cli/why/many_nodes.h"

#include <set>

#include "base/text.h"
#include "causes/findings.h"
#include "cli/common/output.h"
#include "cli/why/choice.h"
#include "cli/why/culprit.h"

namespace rdmacg::cli {
namespace {

void require_one_cluster(const std::vector<model::Event>& events, const std::string& target) {
  std::set<std::string> clusters;
  for (const model::Event& event : events) clusters.insert(event.job.cluster);
  clusters.erase("");
  if (clusters.size() > 1)
    throw UsageError(fmt::format("there is a {} in each of {}; choose one with --cluster", target,
                                 join({clusters.begin(), clusters.end()}, ", ")));
}

// The first is the one to read. Of the rest, each kind is told once.
std::vector<model::Event> first_of_each_kind(const std::vector<model::Event>& events) {
  std::set<std::tuple<model::Cause, std::string, Resource>> kinds;
  std::vector<model::Event> chosen;
  for (const model::Event& event : events) {
    if (chosen.size() < kExplained && kinds.emplace(event.cause, event.finding, event.resource).second)
      chosen.push_back(event);
  }
  return chosen;
}

struct FleetFindings {
  std::vector<model::Event> events;  // by time, with the harmless ones last
  NodeConnections connections;
  std::map<std::string, model::MeterTraits> meters;
  std::set<std::string> ended_on;
  Coverage coverage;
};

FleetFindings search_nodes(const Sources& sources, const Filter& filter) {
  FleetFindings found;
  Visitor visitor{.event = [&](model::Event& event) { found.events.push_back(std::move(event)); },
                  .node = [&](NodeState& node) { found.meters[node.host] = node.meter; }};
  JobIndex jobs;
  std::vector<model::Finished> records;
  if (filter.job) {
    visitor.running = [&](model::Finished& record) {
      jobs.number_of(record);
      record.group.devices.clear();
      records.push_back(std::move(record));
    };
    visitor.finished = [&](model::Finished& record) {
      found.ended_on.insert(record.host);
      visitor.running(record);
    };
  }
  found.coverage = read_records(sources, {filter, filter.has_target() ? kSearched : kSearched / 10}, visitor);
  if (filter.job && found.events.empty() && records.empty()) {
    std::ignore = found.coverage.report_gaps();
    throw Error(fmt::format("{} on {}{}", no_record_of(filter), counted(found.coverage.hosts.size(), "node"),
                            sources.files.empty() ? "" : "; exports have a running job only once it has been refused"));
  }
  if (filter.job) {
    drop_earlier_jobs(jobs, found.events);
    require_one_cluster(found.events, filter.target_name());
  }
  for (model::Finished& record : records) {
    if (!jobs.is_superseded(jobs.number_of(record)))
      found.connections.emplace(record.host, std::move(record.group.connections));
  }
  std::erase_if(found.events, [&](const model::Event& event) {
    const auto [first, end] = found.connections.equal_range(event.host);
    return std::any_of(first, end, [&](const auto& each) { return is_overcome(event, each.second); });
  });
  std::ranges::stable_sort(found.events, {},
                           [](const model::Event& event) { return std::pair(causes::is_harmless(event), event.time); });
  return found;
}

struct Story {
  std::optional<Culprit> culprit;
  std::vector<std::string> failed_on;  // the culprit, and then in the order of their first failures
  std::vector<std::string> victims;
  std::vector<model::Event> told;
};

Story story_of(const FleetFindings& found, const Filter& filter) {
  Story story{filter.has_target() ? find_culprit(found.events, found.connections) : std::nullopt};
  if (story.culprit) story.failed_on.push_back(story.culprit->host);
  const auto add = [](std::vector<std::string>& hosts, const std::string& host) {
    if (std::ranges::count(hosts, host) == 0) hosts.push_back(host);
  };
  for (const model::Event& event : found.events) {
    if (!causes::is_harmless(event)) add(story.failed_on, event.host);
    if (!story.culprit || !may_be_victim(event)) {
      story.told.push_back(event);
    } else if (event.host != story.culprit->host) {
      add(story.victims, event.host);
    }
  }
  if (story.culprit)
    std::stable_partition(story.told.begin(), story.told.end(), [&](const model::Event& each) {
      return each.id == story.culprit->event && each.host == story.culprit->host;
    });
  story.told = filter.has_target() ? first_of_each_kind(story.told) : most_telling(story.told);
  if (story.failed_on.empty()) story.culprit = first_bad_exit(found.connections);
  return story;
}

void print_lead(const Story& story, const FleetFindings& found, const Filter& filter) {
  const std::vector<std::string>& failed_on = story.failed_on;
  if (failed_on.empty()) {
    print_line(fmt::format("{} on {}.", no_failure_of(filter), counted(found.coverage.hosts.size(), "node")));
    if (const auto& first = story.culprit)
      print_line(fmt::format("The first of its processes to end badly was on {}, at {}: {}.", first->host,
                             local_time(first->time), first->what));
  } else if (const auto& culprit = story.culprit) {
    print_line(fmt::format("{} failed first on {}, at {}: {}.", filter.target_name(), culprit->host,
                           local_time(culprit->time), culprit->what));
    if (!story.victims.empty()) {
      print_line(fmt::format("{} {}: {} only lost {} connections after that.", node_list(story.victims),
                             story.victims.size() == 1 ? "was its victim" : "were its victims",
                             story.victims.size() == 1 ? "it" : "they", story.victims.size() == 1 ? "its" : "their"));
    }
  } else if (filter.has_target()) {
    print_line(fmt::format("{} failed first on {}, at {}.", filter.target_name(), failed_on.front(),
                           local_time(found.events.front().time)));
    if (failed_on.size() > 1)
      print_line(fmt::format("Later it failed on {}.", node_list({failed_on.begin() + 1, failed_on.end()})));
    if (!may_be_victim(found.events.front())) return;
    print_line("That may be a victim. No node shows a port that fell, a refusal, or a process that ended before.");
    if (const auto peers = lost_peers(found.events, found.connections); !peers.empty())
      print_line(fmt::format("The peers that were lost: {}.", node_list(peers)));
  } else {
    print_line(fmt::format("There are failures on {}.", node_list(failed_on)));
  }
}

Json story_json(const Story& story, const FleetFindings& found) {
  Json json{
      {"failed_on", story.failed_on}, {"first_failure", nullptr}, {"culprit", nullptr}, {"victims", story.victims}};
  if (const auto& culprit = story.culprit)
    json["culprit"] = {{"host", culprit->host}, {"time", format_time(culprit->time)}, {"what", culprit->what}};
  if (!story.failed_on.empty()) {
    json["first_failure"] = {{"host", story.failed_on.front()},
                             {"time", format_time(story.culprit ? story.culprit->time : found.events.front().time)}};
  }
  return json;
}

}  // namespace

int why_on_many_nodes(const Sources& sources, const Filter& filter, bool as_json) {
  FleetFindings found = search_nodes(sources, filter);
  const Story story = story_of(found, filter);
  std::vector<ExplainedEvent> chosen;
  chosen.reserve(story.told.size());
  for (const model::Event& event : story.told) {
    Situation situation = situation_of(found.meters[event.host], found.events);
    situation.has_ended = found.ended_on.contains(event.host);
    chosen.push_back({event, explain(event, situation)});
  }
  if (as_json) {
    Json json = story_json(story, found);
    json["events"] = chosen;
    print_json(found.coverage.added_to(json));
    return found.coverage.report_gaps();
  }
  print_lead(story, found, filter);
  drop_repeated_advice(chosen);
  for (const ExplainedEvent& explained : chosen) {
    print_line("");
    print_explained(explained);
  }
  if (found.events.size() > chosen.size())
    print_line(
        fmt::format("{} of {} events are shown; rdmactl events lists them all.", chosen.size(), found.events.size()));
  return found.coverage.report_gaps();
}

}  // namespace rdmacg::cli
