// events and history.
#include "base/files.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/labels.h"
#include "cli/output.h"
#include "cli/records/job_index.h"
#include "cli/records/sources.h"
#include "cli/records/totals.h"
#include "cli/timeline.h"
#include "model/node_report.h"

namespace rdmacg::cli {
namespace {

constexpr unsigned kMaxPage = 1000;

void print_event(const model::Event& event) {
  print_folded("",
               fmt::format("{} {}{}[{}] {}", local_time(event.last_time), event.host.empty() ? "" : event.host + " ",
                           event.command, event.pid, event.job.empty() ? event.cgroup : "job " + event.job.shown()),
               4);
  print_folded("  ", event.message + (event.count > 1 ? fmt::format(" ({} times)", event.count) : ""), 4);
}

void follow_events(const Arguments& arguments) {
  Json parameters = filter_parameters(arguments);
  parameters["limit"] = std::min(arguments.last, kMaxPage);
  stream("ListEvents", parameters, [&](const Json& reply) {
    for (Json event : reply.at("events")) {
      if (arguments.json) event["host"] = host_name();
      arguments.json ? print_json_line(event) : print_event(event.get<model::Event>());
    }
    std::fflush(stdout);
  });
}

// Keeps the last so many, and says whether there were more.
template <typename Entry>
bool cut_short(std::vector<Entry>& list, std::size_t most) {
  if (list.size() <= most) return false;
  list.erase(list.begin(), list.end() - static_cast<std::ptrdiff_t>(most));
  return true;
}

void say_if_cut(bool is_cut, const Arguments& arguments) {
  if (is_cut && arguments.last != 0)
    print_line(fmt::format("These are the newest {}; --last N shows more.", arguments.last));
}

void say_if_lost() {
  if (const Count lost = call("Describe").get<model::Description>().lost_records; lost != 0) {
    complain(fmt::format("the history lacks {}, which ended while rdmacgd was away; see rdmactl doctor",
                         counted(lost, "job")));
  }
}

// A job has a record on each of its nodes, and another for each time that it got a new cgroup.
struct Job {
  Totals totals;
  std::uint32_t number = 0;
  std::set<std::string> nodes;
  std::vector<model::Finished> records;  // only the first, unless they are printed
};

class Jobs {
 public:
  Jobs(std::size_t most, bool keeps_records) : most_(most), keeps_records_(keeps_records) {}

  void add(model::Finished record) {
    const std::uint32_t number = index_.number_of(record);
    Job& job = by_key_[number];
    job.number = number;
    job.totals.add(record);
    job.nodes.insert(node_key(record));
    if (keeps_records_ || job.records.empty()) {
      job.records.push_back(std::move(record));
    } else if (!record.group.job.alias.empty()) {
      job.records.front().group.job = record.group.job;  // only one node of an array's task knows its name
    }
    // The nodes of a job end at nearly the same time, so a wide margin keeps the newest whole.
    if (by_key_.size() <= 4 * most_ + 64) return;
    const WallTime oldest_kept = oldest_first()[2 * most_ + 32]->totals.ended;
    std::erase_if(by_key_, [&](const auto& entry) { return entry.second.totals.ended < oldest_kept; });
    most_ = std::max(most_, by_key_.size() / 3);  // many may have ended at one moment
  }

  [[nodiscard]] std::vector<const Job*> oldest_first() const {
    std::vector<const Job*> jobs;
    jobs.reserve(by_key_.size());
    for (const auto& [key, job] : by_key_) jobs.push_back(&job);
    std::ranges::sort(jobs, {}, [](const Job* job) { return std::pair(job->totals.ended, job->records.front().id); });
    return jobs;
  }

  [[nodiscard]] const JobIndex& index() const { return index_; }

 private:
  JobIndex index_;
  std::size_t most_;
  bool keeps_records_;
  std::map<std::uint32_t, Job> by_key_;
};

const model::GroupReport& best_named(const Job& job) {
  return std::ranges::max_element(job.records, {},
                                  [](const model::Finished& record) { return record.group.job.alias.size(); })
      ->group;
}

void print_list(const std::vector<const Job*>& jobs, const JobIndex& index, bool with_nodes) {
  using enum Table::Style;
  std::vector<Table::Column> columns{{"JOB", name}, {"USER"}, {"ENDED"}, {"TIME", number}};
  for (const char* title : {"QP", "CQ", "MR", "AH", "MR_MEM", "REFUSED"}) columns.push_back({title, number});
  if (with_nodes) columns.insert(columns.begin() + 2, {"NODES", number});
  Table table(columns);
  for (const Job* job : jobs) {
    const model::GroupReport& group = best_named(*job);
    const Totals& totals = job->totals;
    std::vector<std::string> row{index.qualified(job->number, name_of(group)),
                                 shortened(owner_of(group), std::max<std::size_t>(line_width(), 78) - 70),
                                 local_time(totals.ended).substr(5, 11), span_text(totals.ended - totals.started)};
    totals.add_peak_cells(row);
    row.push_back(compact_amount(Resource::other, totals.refusals));
    if (with_nodes) row.insert(row.begin() + 2, std::to_string(job->nodes.size()));
    table.add_plain(row);
  }
  table.print();
}

void print_details(const Job& job) {
  const model::GroupReport& group = best_named(job);
  const std::string where = job.nodes.size() == 1 ? job.records.front().host : counted(job.nodes.size(), "node");
  print_folded("", fmt::format("{} of {} on {}", title_of(group), owner_of(group), where), 2);
  print_line(fmt::format("  {} to {} ({})", local_time(job.totals.started), local_time(job.totals.ended),
                         span_text(job.totals.ended - job.totals.started)));
  if (!group.labels.empty()) print_folded("  ", labels_text(group.labels), 4);
  if (!group.request.empty()) print_folded("  ", "--rdma=" + group.request, 4);
  for (const model::Finished& record : job.records) {
    if (job.records.size() > 1)
      print_folded("  ", fmt::format("on {}, until {}:", record.host, local_time(record.ended)), 4);
    for (const std::string& line : peak_lines(record.group)) {
      // A peak stays on one line with its limit.
      std::string text = job.records.size() > 1 ? "   " : " ";
      for (const std::string_view peak : split(line, ",")) {
        if (cells_of(text) + cells_of(peak) + 2 > line_width()) print_line(std::exchange(text, "     "));
        text += fmt::format("{}{}{}", peak.starts_with(' ') ? "" : " ", peak, line.ends_with(peak) ? "" : ",");
      }
      print_line(text);
    }
  }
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
  std::vector<model::Event> list;
  std::optional<Coverage> coverage;
  if (arguments.is_fleet()) {
    Selection selection = selection_of(arguments);
    selection.last = std::size_t{arguments.last} + 1;
    coverage =
        read_records(arguments, selection, {.event = [&](model::Event& event) { list.push_back(std::move(event)); }});
  } else {
    list = newest_events(arguments, std::size_t{arguments.last} + 1);
    // A failure whose cause had to be looked for is stored after later ones.
    std::ranges::stable_sort(list, {}, &model::Event::time);
  }
  const bool is_cut = cut_short(list, arguments.last);
  if (arguments.json) {
    const Json json{{"events", list}, {"truncated", is_cut}};
    print_json(coverage ? coverage->added_to(json) : json);
  } else {
    std::ranges::for_each(list, print_event);
    if (list.empty() && arguments.last != 0) print_line("No events.");
    say_if_cut(is_cut, arguments);
  }
  return coverage ? coverage->complain() : 0;
}

int history(const Arguments& arguments) {
  if (arguments.timeline) return draw_timelines(arguments);
  const std::string target = target_name(arguments);
  Jobs jobs(arguments.last, arguments.json || !target.empty());
  std::vector<model::Finished> records;
  std::optional<Coverage> coverage;
  bool is_cut = false;
  if (arguments.is_fleet()) {
    Selection selection = selection_of(arguments);
    selection.last = std::size_t{arguments.last} + 1;
    coverage =
        read_records(arguments, selection, {.finished = [&](model::Finished& record) { jobs.add(std::move(record)); }});
  } else {
    records = newest_history(arguments, std::size_t{arguments.last} + 1);
    is_cut = cut_short(records, arguments.last);
    for (model::Finished& record : records) {
      std::erase_if(record.group.devices,
                    [&](const auto& entry) { return !glob_matches(arguments.device.value_or("*"), entry.first); });
      if (!arguments.json) jobs.add(record);
    }
  }
  std::vector<const Job*> list = jobs.oldest_first();
  is_cut |= cut_short(list, arguments.last);
  for (const Job* job : coverage&& arguments.json ? list : std::vector<const Job*>())
    records.insert(records.end(), job->records.begin(), job->records.end());

  const bool has_none = records.empty() && list.empty() && arguments.last != 0;
  Json json{{"history", arguments.json ? Json(records) : Json()}, {"truncated", is_cut}};
  if (coverage) json = coverage->added_to(json);
  const int status = coverage ? coverage->complain() : 0;
  if (!coverage && (has_none || !arguments.job)) say_if_lost();
  if (has_none && !target.empty()) {
    const std::string message = fmt::format("no history of {}{}; if it is still running, see rdmactl status", target,
                                            geteuid() == 0 ? "" : " that you may see");
    if (arguments.json) print_json(error_json(message, json));
    complain(message);
    return kExitProblem;
  }
  if (arguments.json) {
    print_json(json);
    return status;
  }
  if (has_none)
    print_line(filter_parameters(arguments).empty() ? "No cgroup that used RDMA has ended yet."
                                                    : "No such cgroup has ended.");
  // A target that stands for many is a list again.
  const bool is_detailed = !target.empty() && (list.size() <= 3 || (arguments.job && !arguments.job->ends_with('*')));
  if (!list.empty())
    is_detailed ? void(std::ranges::for_each(list, [](const Job* job) { print_details(*job); }))
                : print_list(list, jobs.index(), coverage.has_value());
  say_if_cut(is_cut, arguments);
  return status;
}

}  // namespace rdmacg::cli
