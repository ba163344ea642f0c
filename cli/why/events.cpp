#include "base/files.h"
#include "cli/common/client.h"
#include "cli/common/layout.h"
#include "cli/records/newest.h"
#include "cli/records/sources.h"

namespace rdmacg::cli {
namespace {

void print_event(const model::Event& event) {
  print_folded("",
               fmt::format("{} {}{}[{}] {}", local_time(event.last_time), event.host.empty() ? "" : event.host + " ",
                           event.command, event.pid, event.job.empty() ? event.cgroup : event.job.title()),
               4);
  print_folded("  ", event.message + (event.count > 1 ? fmt::format(" ({} times)", event.count) : ""), 4);
}

void follow_events(const Filter& filter, unsigned last, bool as_json) {
  constexpr unsigned kLongestReply = 1000;
  Json parameters = filter.parameters();
  parameters["limit"] = std::min(last, kLongestReply);
  call("ListEvents", parameters, Replies::endless, [&](const model::JsonView& view) {
    Json reply = model::tree_of(view);
    for (Json& event : reply.at("events")) {
      if (as_json) event["host"] = host_name();
      as_json ? print_json_line(event) : print_event(event.get<model::Event>());
    }
    std::fflush(stdout);
  });
}

}  // namespace

int events(CommandLine& line) {
  Filter filter;
  Newest newest;
  Sources sources;
  bool follows = false;
  add_target(line, filter);
  add_pid(line, filter);
  newest.add_option(line);
  add_filters(line, filter);
  add_sources(line, sources);
  add_wide(line);
  line.flag("-f,--follow", follows, "Go on printing them as they happen").excludes({"--nodes", "--from"});
  line.parse({"rdmactl events --follow --json"});
  if (follows) {
    follow_events(filter, newest.count, line.wants_json());
    return 0;
  }

  std::vector<model::Event> list;
  const Coverage coverage = read_records(sources, {filter, newest.to_read()},
                                         {.event = [&](model::Event& event) { list.push_back(std::move(event)); }});
  // A failure whose cause had to be looked for is stored after later ones.
  std::ranges::stable_sort(list, {}, [](const model::Event& event) { return std::pair(event.time, event.id); });
  newest.cut(list);
  if (line.wants_json()) {
    const Json json{{"events", list}, {"truncated", newest.is_cut}};
    print_json(sources.is_fleet() ? coverage.added_to(json) : json);
  } else {
    std::ranges::for_each(list, print_event);
    if (list.empty() && newest.count != 0) print_line("No events.");
    newest.say_if_cut();
  }
  return coverage.report_gaps();
}

}  // namespace rdmacg::cli
