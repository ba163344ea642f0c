// events and history.
#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"

namespace rdmacg::cli {
namespace {

constexpr unsigned kMaxPage = 1000;

// Oldest first.
Json newest(std::string_view method, const char* field, const Arguments& arguments) {
  Json records = Json::array();
  each_record(method, field, target_parameters(arguments), [&](Json& record) {
    if (records.size() < arguments.last) records.push_back(std::move(record));
    return records.size() < arguments.last;
  });
  std::reverse(records.begin(), records.end());
  return records;
}

void print_event(const Json& event) {
  const Count count = event.at("count");
  const std::string job = text_field(event, "job");
  print_line(fmt::format("{} {}[{}] {}: {}{}", local_time(event.at("last_time")), text_field(event, "command"),
                         to_text(event.at("pid")), job.empty() ? text_field(event, "cgroup") : "job " + job,
                         text_field(event, "message"), count > 1 ? fmt::format(" ({} times)", count) : ""));
}

}  // namespace

int events(const Arguments& arguments) {
  if (arguments.follow) {
    Json parameters = target_parameters(arguments);
    parameters["limit"] = std::min(arguments.last, kMaxPage);
    stream("ListEvents", parameters, [&](const Json& reply) {
      for (const Json& event : reply.at("events"))
        arguments.json ? static_cast<void>(std::puts(to_text(event).c_str())) : print_event(event);
      std::fflush(stdout);
    });
    return 0;
  }
  const Json list = newest("ListEvents", "events", arguments);
  if (arguments.json) {
    print_json({{"events", list}});
  } else {
    std::for_each(list.begin(), list.end(), print_event);
    if (list.empty()) print_line("No events.");
  }
  return 0;
}

int history(const Arguments& arguments) {
  const Json list = newest("ListHistory", "history", arguments);
  if (arguments.json) print_json({{"history", list}});
  if (list.empty()) {
    const std::string target = target_name(arguments);
    if (!target.empty())
      throw Failure(
          fmt::format("no history of {} that you may see; if it is still running, see rdmactl status", target));
    if (!arguments.json) print_line("No cgroup that used RDMA has ended yet.");
  }
  if (arguments.json || list.empty()) return 0;

  Table table({{"JOB/CGROUP"}, {"USER"}, {"HOST"}, {"STARTED"}, {"ENDED"}, {"PEAKS"}});
  for (const Json& record : list) {
    table.add({{text_field(record, is_job(record) ? "job" : "cgroup")},
               {user_name(record.at("uid"))},
               {text_field(record, "host")},
               {local_time(record.at("started"))},
               {local_time(record.at("ended"))},
               peak_lines(record)});
  }
  table.print();
  return 0;
}

}  // namespace rdmacg::cli
