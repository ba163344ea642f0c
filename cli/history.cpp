// events and history.
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "cli/timeline.h"

namespace rdmacg::cli {
namespace {

constexpr unsigned kMaxPage = 1000;

void print_event(const model::Event& event) {
  print_line(fmt::format("{} {}[{}] {}: {}{}", local_time(event.last_time), event.command, event.pid,
                         event.job.empty() ? event.cgroup : "job " + event.job.label(), event.message,
                         event.count > 1 ? fmt::format(" ({} times)", event.count) : ""));
}

void follow_events(const Arguments& arguments) {
  Json parameters = target_parameters(arguments);
  parameters["limit"] = std::min(arguments.last, kMaxPage);
  stream("ListEvents", parameters, [&](const Json& reply) {
    for (const Json& event : reply.at("events"))
      arguments.json ? print_json_line(event) : print_event(event.get<model::Event>());
    std::fflush(stdout);
  });
}

void print_history(const std::vector<model::Finished>& records) {
  Table table({{"JOB/CGROUP"}, {"USER"}, {"HOST"}, {"STARTED"}, {"ENDED"}, {"PEAKS"}});
  for (const model::Finished& record : records) {
    const model::GroupReport& group = record.group;
    table.add({{group.kind == model::GroupKind::job ? group.job.label() : group.path},
               {group.uid ? user_name(*group.uid) : "-"},
               {record.host},
               {group.started ? local_time(*group.started) : "-"},
               {local_time(record.ended)},
               peak_lines(group)});
  }
  table.print();
}

// Those that still run come last.
int draw_timelines(const Arguments& arguments) {
  const std::string target = target_name(arguments);
  if (target.empty()) throw Failure("--timeline needs a cgroup or --job", kExitUsage);
  const std::vector<model::Finished> records = newest_history(arguments, arguments.last);
  std::vector<model::GroupReport> running;
  try {
    running = live_groups(arguments).groups;
  } catch (const Declined&) {
    running.clear();  // it has ended, or is another user's
  }
  std::erase_if(running, [](const model::GroupReport& group) { return !group.timeline; });
  if (records.empty() && running.empty())
    throw Failure(fmt::format("no record that {} has used RDMA on this node", target));
  if (arguments.json) {
    print_json({{"history", records}, {"running", running}});
    return 0;
  }
  std::vector<Life> lives;
  lives.reserve(records.size() + running.size());
  for (const model::Finished& record : records) lives.push_back({record.group, record.ended});
  for (const model::GroupReport& group : running) lives.push_back({group});
  for (const Life& life : lives) {
    if (&life != &lives.front()) print_line("");
    print_timeline(life);
  }
  return 0;
}

}  // namespace

int events(const Arguments& arguments) {
  if (arguments.follow) {
    follow_events(arguments);
    return 0;
  }
  const std::vector<model::Event> list = newest_events(arguments, arguments.last);
  if (arguments.json) {
    print_json({{"events", list}});
  } else {
    std::ranges::for_each(list, print_event);
    if (list.empty() && arguments.last != 0) print_line("No events.");
  }
  return 0;
}

int history(const Arguments& arguments) {
  if (arguments.timeline) return draw_timelines(arguments);
  const std::vector<model::Finished> records = newest_history(arguments, arguments.last);
  const bool has_none = records.empty() && arguments.last != 0;
  if (const std::string target = target_name(arguments); has_none && !target.empty()) {
    const std::string message = fmt::format("no history of {}{}; if it is still running, see rdmactl status", target,
                                            geteuid() == 0 ? "" : " that you may see");
    if (arguments.json) print_json(error_json(message, {{"history", records}}));
    complain(message);
    return kExitProblem;
  }
  if (arguments.json) {
    print_json({{"history", records}});
  } else if (has_none) {
    print_line("No cgroup that used RDMA has ended yet.");
  } else if (!records.empty()) {
    print_history(records);
  }
  return 0;
}

}  // namespace rdmacg::cli
