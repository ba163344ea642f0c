#include <fmt/format.h>

#include "base/text.h"
#include "cli/common/groups.h"
#include "cli/common/layout.h"
#include "cli/common/table.h"
#include "cli/records/job_index.h"
#include "cli/records/newest.h"
#include "cli/records/sources.h"
#include "cli/records/timeline.h"
#include "cli/records/totals.h"

namespace rdmacg::cli {
namespace {

std::pair<WallTime, std::int64_t> end_of(const model::Finished& record) { return {record.ended, record.id}; }

// A job has a record on each of its nodes, and another for each time that it got a new cgroup.
struct Job {
  Totals totals;
  std::uint32_t number = 0;
  std::set<std::string> nodes;
  std::vector<model::Finished> records;  // oldest first; only one, unless they are printed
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
      const auto place = std::ranges::upper_bound(job.records, end_of(record), {}, end_of);
      job.records.insert(place, std::move(record));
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
    table.add(row);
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
  if (!group.request.empty()) print_folded("  ", model::request_text(group.job, group.request), 4);
  for (const model::Finished& record : job.records) {
    if (job.records.size() > 1)
      print_folded("  ", fmt::format("on {}, until {}:", record.host, local_time(record.ended)), 4);
    for (const auto& [device, peaks] : peak_texts(record.group)) {
      // A peak stays on one line with its limit.
      std::string text = fmt::format("{}{}:", job.records.size() > 1 ? "    " : "  ", printable(device));
      for (const std::string& peak : peaks) {
        if (width_of(text) + peak.size() + 3 > line_width()) print_line(std::exchange(text, "     "));
        text += fmt::format(" {}{}", peak, &peak == &peaks.back() ? "" : ",");
      }
      print_line(text);
    }
  }
}

// Those that still run come last.
void print_timelines(const Filter& filter, unsigned last, bool as_json) {
  if (!filter.has_target()) throw UsageError("--timeline needs a cgroup, --job or --pod");
  const std::vector<model::Finished> records = newest_with_timelines(filter, last);
  std::vector<model::GroupReport> running;
  const auto keep = [&](model::GroupReport& group) {
    if (group.timeline) running.push_back(std::move(group));
  };
  each_visible_group(filter, keep, Timelines::with);
  if (records.empty() && running.empty())
    throw Error(fmt::format("no record that {} has used RDMA on this node", filter.target_name()));
  if (as_json) return print_json({{"history", records}, {"running", running}});
  bool is_first = true;
  const auto print = [&](const Lifetime& lifetime) {
    if (!std::exchange(is_first, false)) print_line("");
    print_timeline(lifetime);
  };
  for (const model::Finished& record : records) print({record.group, record.ended});
  for (const model::GroupReport& group : running) print({group});
}

Json records_json(const std::vector<const Job*>& jobs) {
  std::vector<model::Finished> records;
  for (const Job* job : jobs) records.insert(records.end(), job->records.begin(), job->records.end());
  std::ranges::stable_sort(records, {}, end_of);
  return records;
}

}  // namespace

int history(CommandLine& line) {
  Filter filter;
  Newest newest;
  Sources sources;
  bool draws = false;
  add_target(line, filter);
  newest.add_option(line);
  add_filters(line, filter);
  add_sources(line, sources);
  add_wide(line);
  line.flag("--timeline", draws, "Draw its use over its life, also while it runs").excludes({"--nodes", "--from"});
  line.parse({"rdmactl history --user alice --since 7d", "rdmactl history --job 1234 --timeline"});
  const bool as_json = line.wants_json();
  if (draws) {
    print_timelines(filter, newest.count, as_json);
    return 0;
  }

  Jobs jobs(newest.count, as_json || filter.has_target());
  std::map<std::string, std::size_t> read_of_node;
  const auto take = [&](model::Finished& record) {
    // A daemon may have more than it has sent, however few jobs these records are of.
    const bool is_extra = sources.files.empty() && ++read_of_node[sources.nodes ? record.host : ""] > newest.count;
    newest.is_cut |= is_extra;
    if (!is_extra || sources.nodes) jobs.add(std::move(record));
  };
  Count lost = 0;
  const Coverage coverage = read_records(sources, {.filter = filter, .last = newest.to_read(), .is_brief = !as_json},
                                         {.finished = take, .lost = [&](Count count) { lost = count; }});
  std::vector<const Job*> list = jobs.oldest_first();
  newest.cut(list);

  const bool has_none = list.empty() && newest.count != 0;
  const int status = coverage.report_gaps();
  if (lost != 0 && (has_none || !filter.job)) {
    complain(fmt::format("the history lacks {}, which ended while rdmacgd was away; see rdmactl doctor",
                         counted(lost, "job")));
  }
  Json json{{"history", as_json ? records_json(list) : Json()}, {"truncated", newest.is_cut}};
  if (sources.is_fleet()) json = coverage.added_to(json);
  if (has_none && filter.has_target()) {
    const std::string message = fmt::format("no history of {}{}; if it is still running, see rdmactl status",
                                            filter.target_name(), geteuid() == 0 ? "" : " that you may see");
    if (as_json) print_json(error_json(message, json));
    complain(message);
    return kExitProblem;
  }
  if (as_json) {
    print_json(json);
    return status;
  }
  if (has_none)
    print_line(filter.parameters().empty() ? "No cgroup that used RDMA has ended yet." : "No such cgroup has ended.");
  // A target that stands for many is a list again.
  if (filter.has_target() && (list.size() <= 3 || (filter.job && !contains(*filter.job, "*")))) {
    for (const Job* job : list) print_details(*job);
  } else if (!list.empty()) {
    print_list(list, jobs.index(), sources.is_fleet());
  }
  newest.say_if_cut();
  return status;
}

}  // namespace rdmacg::cli
