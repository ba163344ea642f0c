// Chooses the events that tell the most, and prints each with all that a ticket needs.
#include "cli/why.h"

#include <sys/utsname.h>

#include <set>

#include "base/files.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/client.h"
#include "cli/devices.h"
#include "cli/explanation.h"
#include "cli/output.h"
#include "cli/process_limits.h"
#include "cli/records/job_index.h"
#include "cli/records/sources.h"
#include "cli/timeline.h"
#include "model/node_report.h"
#include "protocol/shim_message.h"

namespace rdmacg::cli {
namespace {

constexpr std::size_t kExplained = 5;
constexpr std::size_t kSearched = 1000;

// What ran out, if anything did.
std::optional<Resource> scarce_resource(const model::Event& event) {
  if (event.table) return event.table->first;
  if (!event.breach || event.cause == model::Cause::process_limit) return std::nullopt;
  return event.cause == model::Cause::memlock ? Resource::mr_mem : event.breach->key.value_or(event.resource);
}

struct Story {
  model::Event event;
  Explanation explanation;
  std::vector<std::string> growth;
};

// Known only while the job runs.
std::optional<Count> bound_on_request(const model::Event& event) {
  if (event.job.empty() || !event.breach || !event.breach->origin) return std::nullopt;
  try {
    const Json reply = call("Explain", {{"cgroup", event.breach->cgroup.value_or(event.cgroup)}});
    for (const Json& group : reply.at("cgroups")) {
      for (const Json& limit : group.at("job") == event.job.label() ? group.at("limits") : Json::array()) {
        if (limit.at("kind") == "may_request" && limit.at("device") == event.device &&
            limit.at("resource") == key_of(event.resource)) {
          return limit.at("value").get<Count>();
        }
      }
    }
  } catch (const Declined&) {
    return std::nullopt;
  }
  return std::nullopt;
}

// What the event says that the group held. A holder is one user's part of a job or cgroup.
std::optional<Count> held_by(const model::GroupReport& group, const model::Event& event) {
  if (event.breach && event.breach->cgroup == group.path) return event.breach->held;
  std::optional<Count> held;
  for (const model::Holder& holder : event.holders.value_or(std::vector<model::Holder>())) {
    if (holder.identity && holder.identity->cgroup == group.path) held = held.value_or(0) + holder.count;
  }
  return held;
}

Story story_of(model::Event event, bool has_kernel_meter) {
  Story story{std::move(event)};
  const model::Event& of = story.event;
  const std::optional<Resource> resource = scarce_resource(of);
  const std::optional<Life> own = resource ? life_at(of.job.label(), of.cgroup, of.time) : std::nullopt;
  story.explanation = explain(of, {has_kernel_meter, own && own->ended, bound_on_request(of)});
  if (!resource || of.cause == model::Cause::error) return story;

  std::vector<std::optional<Life>> lives{own};
  if (const auto who = of.holders && !of.holders->empty() ? of.holders->front().identity : std::nullopt) {
    if (!own || who->cgroup != own->group.path) lives.push_back(life_at(who->job, who->cgroup, of.time));
  }
  for (const std::optional<Life>& life : lives) {
    if (auto line = life ? growth_line(*life, of.device, *resource, of.time, held_by(life->group, of)) : std::nullopt)
      story.growth.push_back(std::move(*line));
  }
  return story;
}

std::vector<std::string> holder_lines(const model::Event& event) {
  const Resource resource = event.table ? event.table->first : event.resource;
  std::vector<std::string> lines;
  Count named = 0;
  for (const model::Holder& holder : event.holders.value_or(std::vector<model::Holder>())) {
    named += holder.count;
    lines.push_back(holder_text(resource, holder));
  }
  if (event.cause == model::Cause::limit && event.holders && event.breach && lines.size() < model::kListedHolders &&
      named < event.breach->held) {
    lines.push_back(amount_text(resource, event.breach->held - named) +
                    " by processes that rdmacg looked for too late to name, such as one that ended at its refusal");
  }
  if (event.table && event.table->second.kernel != 0) lines.push_back(kernel_text(resource, event.table->second));
  return lines;
}

std::string request_text(const model::Event& event) {
  std::string text = event.verb;
  for (const auto& [name, value] : event.request) {
    std::visit([&, &name = name](const auto& each) { text += fmt::format(" {}={}", name, each); }, value);
  }
  return fmt::format("{}, errno {}{}", text, event.error.value_or(0),
                     event.driver.empty() ? "" : ", driver " + event.driver);
}

// A terminal would break a long line in the middle of a word. A ticket's text is better left whole.
void print_prose(std::string_view first, std::string_view text) {
  isatty(STDOUT_FILENO) != 0 ? print_folded(first, text, 4) : print_line(fmt::format("{}{}", first, text));
}

void print_story(const Story& story) {
  const model::Event& event = story.event;
  print_line(fmt::format("{} {}{}[{}] in {}{}", local_time(event.last_time), event.host.empty() ? "" : event.host + " ",
                         event.command, event.pid, event.job.empty() ? "" : "job " + event.job.shown() + ", ",
                         event.cgroup));
  print_line(fmt::format("  {}{}", event.message, event.total > 1 ? fmt::format(" ({} times)", event.total) : ""));
  print_prose("  ", story.explanation.cause);
  if (!event.verb.empty()) print_line("  Request: " + request_text(event));
  if (event.table) print_line("  Device: " + table_text(event.device, event.table->first, event.table->second));
  for (const std::string& holder : holder_lines(event)) print_prose("  Held: ", holder);
  for (const std::string& line : story.growth) print_prose("  ", line);
  for (const std::string& line : event.kernel_log) print_line("  Kernel log: " + line);
  if (!event.kernel_log.empty())
    print_line("  The kernel logged that within a second, possibly about another process.");
  if (!story.explanation.advice.empty()) print_line("  What to change:");
  for (const std::string& line : story.explanation.advice) print_prose("  - ", line);
}

Json story_json(const Story& story) {
  Json json = story.event;
  json.update(
      {{"explanation", story.explanation.cause}, {"advice", story.explanation.advice}, {"growth", story.growth}});
  return json;
}

// Known causes come before other errors. Observations, and errors that middleware provokes on purpose, come last.
enum class Rank { known_cause, other_error, harmless };

Rank rank_of(const model::Event& event) {
  if (model::is_harmless(event)) return Rank::harmless;
  return event.cause == model::Cause::error ? Rank::other_error : Rank::known_cause;
}

// The newest few of the best ranks, and always the latest real failure. Takes and returns them oldest first.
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
  std::ranges::sort(chosen, {}, [](const model::Event& event) { return std::pair(event.last_time, event.id); });
  return chosen;
}

// What can be said where no failure is on record.
struct Silence {
  bool was_metered = false;
  std::vector<std::string> reached;  // limits of its processes
};

// "No failures" must not be the answer about a job that does not exist, or that the caller may not see.
Silence look_into(Arguments arguments, bool must_exist) {
  constexpr std::size_t kMostProcesses = 256;
  const std::optional<pid_t> pid = std::exchange(arguments.pid, std::nullopt);
  const bool has_target = !pid && !target_name(arguments).empty();
  Silence silence{has_target && !newest_history(arguments, 1).empty()};
  std::set<pid_t> pids;
  try {
    for (const Json& process : Json(call("ListProcesses", target_parameters(arguments)).at("processes"))) {
      if (pid && process.at("pid") != *pid) continue;
      silence.was_metered |= pid || has_target;
      if (pids.size() < kMostProcesses) pids.insert(process.at("pid").get<pid_t>());
    }
    if (has_target)
      each_live_group(arguments,
                      [&](const model::GroupReport& group) { silence.was_metered |= group.started.has_value(); });
  } catch (const Declined& error) {
    if (must_exist && !silence.was_metered && error.name != "io.rdmacg.NotFound") throw;
    if (must_exist && !silence.was_metered) {
      throw Failure(fmt::format("no record of {}{} on this node", target_name(arguments),
                                geteuid() == 0 ? "" : " that you may see"));
    }
  }
  for (const pid_t each : pids) {
    if (silence.reached.size() < kExplained)
      std::ranges::move(limits_reached_by(each, true), std::back_inserter(silence.reached));
  }
  if (pid && pids.empty()) silence.reached = limits_reached_by(*pid, false);
  return silence;
}

void print_silence(const Silence& silence, const std::string& target, bool has_kernel_meter) {
  print_line(fmt::format("No failed create is on record{}. {}", target.empty() ? "" : " for " + target,
                         has_kernel_meter      ? "Every process is metered."
                         : silence.was_metered ? "It was metered."
                                               : "Only programs with the shim are metered."));
  if (!silence.reached.empty()) return;
  print_line("A create that fails before it reaches the device leaves no record. If one failed, suspect:");
  for (const std::string& line : unseen_causes()) print_line("- " + line);
  print_line(
      "Of other verbs, only ibv_modify_qp and ibv_rereg_mr are recorded. To look for a leak, use rdmactl history "
      "--timeline.");
}

// An id that has come round again means its latest job.
class Namesakes {
 public:
  void add(const model::Finished& record) {
    if (record.group.kind == model::GroupKind::job) index_.number_of(record);
  }

  // Takes out the events of earlier jobs, and says so.
  void keep_latest(std::vector<model::Event>& events) {
    std::vector<std::uint32_t> jobs;
    jobs.reserve(events.size());
    for (const model::Event& event : events) jobs.push_back(index_.number_of(event));
    std::map<std::string_view, std::vector<std::uint32_t>> by_id;
    for (std::uint32_t job = 0; job < index_.size(); ++job) by_id[index_[job].key].push_back(job);
    const auto is_latest = [&](std::uint32_t job) {
      return std::ranges::none_of(by_id.at(index_[job].key), [&](std::uint32_t other) {
        const bool is_elsewhere = index_[job].cluster != nullptr && index_[other].cluster != nullptr &&
                                  index_[job].cluster != index_[other].cluster;
        return !is_elsewhere && index_[other].started > index_[job].ended;
      });
    };
    std::vector<model::Event> kept;
    for (std::size_t place = 0; place < events.size(); ++place) {
      if (is_latest(jobs[place])) kept.push_back(std::move(events[place]));
    }
    if (kept.size() != events.size())
      complain(fmt::format("an earlier job had that id, and {}; see rdmactl events",
                           counted(events.size() - kept.size(), "event")));
    events = std::move(kept);
  }

 private:
  JobIndex index_;
};

void require_one_cluster(const std::vector<model::Event>& events, const std::string& target) {
  std::set<std::string> clusters;
  for (const model::Event& event : events) clusters.insert(event.job.cluster);
  clusters.erase("");
  if (clusters.size() > 1)
    throw Failure(fmt::format("there is a {} in each of {}; choose one with --cluster", target,
                              join({clusters.begin(), clusters.end()}, ", ")),
                  kExitUsage);
}

std::vector<model::Event> events_of_target(const Arguments& arguments) {
  constexpr std::size_t kSearchedRuns = 20;
  std::vector<model::Event> events = newest_events(arguments, kSearched);
  if (!arguments.job || events.empty()) return events;
  const Arguments job{.job = arguments.job};
  Namesakes namesakes;
  for (const model::Finished& record : newest_history(job, kSearchedRuns)) namesakes.add(record);
  try {
    each_live_group(
        job, [&](model::GroupReport group) { namesakes.add({.ended = wall_time(), .group = std::move(group)}); });
  } catch (const Declined& error) {
    if (error.name != "io.rdmacg.NotFound" && error.name != "io.rdmacg.PermissionDenied") throw;
  }
  namesakes.keep_latest(events);
  return events;
}

// One failure makes others on other nodes, so the first is the one to read. Of the rest, each kind is told once.
int why_on_many_nodes(const Arguments& arguments) {
  Selection selection = selection_of(arguments);
  selection.last = target_name(arguments).empty() ? kSearched / 10 : kSearched;
  std::vector<model::Event> events;
  std::map<std::string, bool> has_kernel_meter;
  std::set<std::string> ended_on;
  Visitor visitor{.event = [&](model::Event& event) { events.push_back(std::move(event)); },
                  .node = [&](NodeState& node) { has_kernel_meter[node.host] = node.meter == "kernel"; }};
  bool is_running = false;
  Namesakes namesakes;
  if (arguments.job) {
    visitor.finished = [&](model::Finished& record) {
      ended_on.insert(record.host);
      namesakes.add(record);
    };
    visitor.running = [&](model::Finished& record) {
      is_running = true;
      namesakes.add(record);
    };
  }
  const Coverage coverage = read_records(arguments, selection, visitor);
  if (arguments.job && events.empty() && ended_on.empty() && !is_running) {
    std::ignore = coverage.complain();
    throw Failure(
        fmt::format("no record of {}{} on {}{}", target_name(arguments), geteuid() == 0 ? "" : " that you may see",
                    counted(coverage.hosts.size(), "node"),
                    arguments.from.empty() ? "" : "; exports have a running job only once it has been refused"));
  }
  if (arguments.job) {
    namesakes.keep_latest(events);
    require_one_cluster(events, target_name(arguments));
  }
  std::ranges::stable_sort(
      events, {}, [](const model::Event& event) { return std::pair(rank_of(event) == Rank::harmless, event.time); });

  std::vector<std::string> failed_on;
  std::set<std::tuple<model::Cause, std::string, Resource>> kinds;
  std::vector<model::Event> chosen;
  for (const model::Event& event : events) {
    if (rank_of(event) != Rank::harmless && std::ranges::count(failed_on, event.host) == 0)
      failed_on.push_back(event.host);
    if (chosen.size() < kExplained && kinds.emplace(event.cause, event.finding, event.resource).second)
      chosen.push_back(event);
  }
  const std::string target = target_name(arguments);
  if (target.empty()) chosen = most_telling(events);
  std::vector<Story> stories;
  stories.reserve(chosen.size());
  for (const model::Event& event : chosen)
    stories.push_back({event, explain(event, {has_kernel_meter[event.host], ended_on.contains(event.host)})});

  if (arguments.json) {
    Json json{{"events", Json::array()}, {"failed_on", failed_on}, {"first_failure", nullptr}};
    for (const Story& story : stories) json["events"].push_back(story_json(story));
    if (!failed_on.empty())
      json["first_failure"] = {{"host", failed_on.front()}, {"time", format_time(events.front().time)}};
    print_json(coverage.added_to(json));
    return coverage.complain();
  }
  if (failed_on.empty()) {
    print_line(fmt::format("No failed create is on record{} on {}.", target.empty() ? "" : " for " + target,
                           counted(coverage.hosts.size(), "node")));
  } else if (!target.empty()) {
    print_line(
        fmt::format("{} failed first on {}, at {}.", target, failed_on.front(), local_time(events.front().time)));
    if (failed_on.size() > 1)
      print_line(fmt::format("Later it failed on {}.", node_list({failed_on.begin() + 1, failed_on.end()})));
  } else {
    print_line(fmt::format("Creates have failed on {}.", node_list(failed_on)));
  }
  for (const Story& story : stories) {
    print_line("");
    print_story(story);
  }
  if (events.size() > stories.size())
    print_line(fmt::format("{} of {} events are shown; rdmactl events lists them all.", stories.size(), events.size()));
  return coverage.complain();
}

}  // namespace

std::vector<std::string> verdict_lines(const model::Event& event) {
  const Story story = story_of(event, has_runtime_flag(kKernelMeterFlag));
  std::vector<std::string> lines{fmt::format("{}[{}]: {}", event.command, event.pid, event.message),
                                 story.explanation.cause};
  lines.insert(lines.end(), story.growth.begin(), story.growth.end());
  for (const std::string& advice : story.explanation.advice) lines.push_back("- " + advice);
  return lines;
}

int why(const Arguments& arguments) {
  if (arguments.is_fleet()) return why_on_many_nodes(arguments);
  const std::vector<model::Event> searched = events_of_target(arguments);
  const Silence silence = look_into(arguments, searched.empty());
  const bool kernel_meter = has_kernel_meter();
  std::vector<Story> chosen;
  for (model::Event& event : most_telling(searched)) chosen.push_back(story_of(std::move(event), kernel_meter));
  if (arguments.json) {
    Json list = Json::array();
    for (const Story& story : chosen) list.push_back(story_json(story));
    print_json(
        {{"events", list},
         {"limits_reached", silence.reached},
         {"suspects", searched.empty() && silence.reached.empty() ? unseen_causes() : std::vector<std::string>()}});
    return 0;
  }

  if (searched.empty()) print_silence(silence, target_name(arguments), kernel_meter);
  const bool has_more = searched.size() > chosen.size();
  if (has_more)
    print_line(
        fmt::format("The latest {} of {} events; rdmactl events lists them all.", chosen.size(), searched.size()));
  for (const Story& story : chosen) {
    if (&story != &chosen.front() || has_more) print_line("");
    print_story(story);
  }
  if (!silence.reached.empty()) {
    if (!searched.empty()) print_line("");
    print_line("These limits make creates fail before they reach the device:");
  }
  for (const std::string& line : silence.reached) print_line("- " + line);
  if (utsname node{}; !chosen.empty() && uname(&node) == 0) {
    print_line("");
    print_line(fmt::format("This is {}, with Linux {} and rdmacg {} on the {} meter.", host_name(), &node.release[0],
                           kVersion, kernel_meter ? "kernel" : "shim's"));
  }
  return 0;
}

}  // namespace rdmacg::cli
