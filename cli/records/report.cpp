// report: who used most.
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "base/files.h"
#include "base/text.h"
#include "cli/common/groups.h"
#include "cli/common/layout.h"
#include "cli/common/output.h"
#include "cli/common/table.h"
#include "cli/records/job_index.h"
#include "cli/records/sources.h"
#include "cli/records/totals.h"
#include "model/json_fields.h"

namespace rdmacg::cli {
namespace {

constexpr std::size_t kShownRows = 30;

// Keeps each text once, under a number. The empty one is 0.
class Names {
 public:
  Names() { (*this)(""); }

  std::uint32_t operator()(const std::string& text) {
    const auto [entry, is_new] = numbers_.try_emplace(text, static_cast<std::uint32_t>(texts_.size()));
    if (is_new) texts_.push_back(&entry->first);
    return entry->second;
  }
  const std::string& operator[](std::uint32_t number) const { return *texts_[number]; }

 private:
  std::unordered_map<std::string, std::uint32_t> numbers_;
  std::vector<const std::string*> texts_;
};

constexpr std::array kJobFacts{"user", "account", "partition", "name", "alias"};

struct ReportRow {
  Totals totals;
  std::uint32_t jobs = 0;
  std::uint32_t nodes = 0;
  std::uint32_t first_node = 0;
  std::uint32_t number = 0;
  std::array<std::uint32_t, kJobFacts.size()> facts{};  // only of a job
};

class Report {
 public:
  explicit Report(std::vector<std::string> parts)
      : parts_(std::move(parts)), by_(join(parts_, ",")), is_by_job_(by_ == "job") {}

  void add(const model::Finished& record) {
    if (record.group.overlaps) return;
    const std::uint32_t job = index_.number_of(record);
    const std::uint32_t number = is_by_job_ ? job : keys_(key_for(record));
    if (number >= rows_.size()) rows_.resize(number + 1);
    ReportRow& row = rows_[number];
    // Over a longer time a node goes by its name, since one without a disk has a new origin at each boot.
    const std::uint32_t node = names_(is_by_job_ ? node_key(record) : record.host);
    const bool is_new = row.nodes == 0;
    if (is_new) row = {.nodes = 1, .first_node = node, .number = number};
    size_ += is_new ? 1 : 0;
    row.totals.add(record);
    if (node != row.first_node && is_first(later_nodes_, row, node)) ++row.nodes;
    if (is_by_job_ ? is_new : is_first(jobs_, row, job)) ++row.jobs;
    for (std::size_t index = 0; is_by_job_ && index < kJobFacts.size(); ++index) {
      if (row.facts.at(index) == 0) row.facts.at(index) = names_(fact_of(record.group, kJobFacts.at(index)));
    }
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  // Those that used most. Their figures are copied, since a million rows do not fit in a cache.
  [[nodiscard]] std::vector<const ReportRow*> first(std::size_t count) const {
    struct Rank {
      std::pair<double, Count> use;
      const ReportRow* row;
    };
    std::vector<Rank> ranks;
    ranks.reserve(rows_.size());
    for (const ReportRow& row : rows_) {
      if (row.nodes != 0)
        ranks.push_back({{row.totals.hours[Resource::hca_object], row.totals.peaks[Resource::hca_object]}, &row});
    }
    const auto is_before = [this](const Rank& a, const Rank& b) {
      if (a.use != b.use) return a.use > b.use;
      return std::tie(row_key(*a.row), a.row->totals.started) < std::tie(row_key(*b.row), b.row->totals.started);
    };
    const auto end = ranks.begin() + static_cast<std::ptrdiff_t>(std::min(count, ranks.size()));
    std::nth_element(ranks.begin(), end, ranks.end(), is_before);
    std::sort(ranks.begin(), end, is_before);
    std::vector<const ReportRow*> rows;
    std::transform(ranks.begin(), end, std::back_inserter(rows), [](const Rank& rank) { return rank.row; });
    return rows;
  }

  // Empty for the jobs that lack the label.
  [[nodiscard]] std::string key_text(const ReportRow& row) const {
    const std::string& key = row_key(row);
    if (parts_.size() > 1) {
      std::vector<std::string> values;
      for (const auto& [name, value] : facts_of(row)) values.emplace_back(value.empty() ? "-" : value);
      return join(values, ",");
    }
    if (!is_by_job_) return key;
    if (row.facts.back() != 0) return names_[row.facts.back()];
    return key.starts_with('/') ? key.substr(0, key.rfind('\n')) : key;
  }

  [[nodiscard]] std::string shown_key(const ReportRow& row) const {
    return is_by_job_ ? index_.qualified(row.number, key_text(row)) : key_text(row);
  }

  // With their names, for a job or a key of several parts.
  [[nodiscard]] std::vector<std::pair<const char*, std::string_view>> facts_of(const ReportRow& row) const {
    std::vector<std::pair<const char*, std::string_view>> facts;
    for (std::string_view rest = row_key(row); parts_.size() > 1 && facts.size() < parts_.size();) {
      facts.emplace_back(parts_[facts.size()].c_str(), rest.substr(0, rest.find('\0')));
      rest.remove_prefix(rest.find('\0') + 1);
    }
    if (!is_by_job_) return facts;
    facts.emplace_back("job", row_key(row).starts_with('/') ? "" : std::string_view(row_key(row)));
    for (std::size_t index = 0; index + 1 < kJobFacts.size(); ++index)
      facts.emplace_back(kJobFacts.at(index), names_[row.facts.at(index)]);
    return facts;
  }

  // For a job.
  [[nodiscard]] std::string_view cluster_of(const ReportRow& row) const { return index_.cluster_of(row.number); }

  [[nodiscard]] const std::string& by() const { return by_; }
  [[nodiscard]] bool is_by_job() const { return is_by_job_; }

 private:
  [[nodiscard]] const std::string& row_key(const ReportRow& row) const {
    return is_by_job_ ? index_[row.number].key : keys_[row.number];
  }

  [[nodiscard]] std::string key_for(const model::Finished& record) const {
    std::vector<std::string> values;
    for (const std::string& part : parts_) values.push_back(part == "node" ? record.host : fact_of(record.group, part));
    return join(values, std::string(1, '\0'));
  }

  static std::string fact_of(const model::GroupReport& group, const std::string& name) {
    if (name == "alias") return group.job.alias;
    return name == "user" && group.uid ? owner_of(group) : model::label_of(group.labels, name);
  }

  static bool is_first(std::unordered_set<std::uint64_t>& seen, const ReportRow& row, std::uint32_t name) {
    return seen.insert(std::uint64_t{row.number} << 32 | name).second;
  }

  std::vector<std::string> parts_;
  std::string by_;
  bool is_by_job_;
  Names names_;
  Names keys_;
  JobIndex index_;
  std::deque<ReportRow> rows_;  // by the number of their job or key
  std::size_t size_ = 0;
  std::unordered_set<std::uint64_t> later_nodes_;
  std::unordered_set<std::uint64_t> jobs_;
};

using Entries = std::vector<const ReportRow*>;

void print_report_table(const Report& report, const Entries& entries) {
  using enum Table::Style;
  const bool is_by_job = report.is_by_job();
  std::string title = report.by();
  std::ranges::transform(title, title.begin(), [](char c) { return static_cast<char>(std::toupper(c)); });
  Table table({{title, name},
               {is_by_job ? "USER" : "JOBS", is_by_job ? text : number},
               {"NODES", number},
               {"QP", number},
               {"CQ", number},
               {"MR", number},
               {"AH", number},
               {"MR_MEM", number},
               {"OBJ-HOURS", number},
               {"REFUSED", number}});
  for (const ReportRow* entry : entries) {
    const ReportRow& row = *entry;
    const std::string key = report.shown_key(row);
    std::vector<std::string> cells{
        key.empty() ? "-" : key,
        is_by_job ? shortened(report.facts_of(*entry).at(1).second, 10) : std::to_string(row.jobs),
        std::to_string(row.nodes)};
    row.totals.add_peak_cells(cells);
    const double hours = std::min(row.totals.hours[Resource::hca_object], 1e18);
    cells.push_back(hours < 1000 ? fmt::format("{:.1f}", hours)
                                 : compact_amount(Resource::other, static_cast<Count>(hours)));
    cells.push_back(compact_amount(Resource::other, row.totals.refusals));
    table.add(cells);
  }
  table.print();
}

// A spreadsheet runs a cell that starts like a formula, and turns one such as 0012 or 3-4 into something else.
std::string csv_text(std::string_view value) {
  std::string text = printable(value);
  const std::string_view start = trimmed(text);
  const bool is_formula = !start.empty() && contains("=+-@", start.substr(0, 1));
  const bool is_plain_number =
      text.size() <= 15 && parse_number<Count>(text) && (text.size() == 1 || !text.starts_with('0'));
  const bool looks_like_number =
      !text.empty() && is_digit(text.front()) && text.find_first_not_of("0123456789.,:/%eE-") == std::string::npos;
  if (is_formula || (looks_like_number && !is_plain_number)) text.insert(0, "'");
  if (text.find_first_of(",;\" ") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

void write_out(model::JsonText& text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  text.clear();
}

void print_report_csv(const Report& report, const Entries& entries) {
  model::JsonText text;
  const auto out = std::back_inserter(text);
  fmt::format_to(out, "key{},jobs,nodes,started,ended,object_hours,refusals",
                 report.is_by_job()           ? ",job,user,account,partition,name"
                 : contains(report.by(), ",") ? "," + report.by()
                                              : "");
  for (const Resource resource : kResources) fmt::format_to(out, ",peak_{}", key_of(resource));
  if (report.is_by_job()) fmt::format_to(out, ",cluster");
  for (const Resource resource : kResources) fmt::format_to(out, ",hours_{}", key_of(resource));
  for (const ReportRow* entry : entries) {
    const ReportRow& row = *entry;
    fmt::format_to(out, "\n{}", csv_text(report.key_text(*entry)));
    for (const auto& [name, value] : report.facts_of(*entry)) fmt::format_to(out, ",{}", csv_text(value));
    fmt::format_to(out, ",{},{},{},{},{:.4f},{}", row.jobs, row.nodes, format_time(row.totals.started),
                   format_time(row.totals.ended), row.totals.hours[Resource::hca_object], row.totals.refusals);
    for (const Count peak : row.totals.peaks.values) fmt::format_to(out, ",{}", peak);
    if (report.is_by_job()) fmt::format_to(out, ",{}", csv_text(report.cluster_of(row)));
    for (const double hours : row.totals.hours.values) fmt::format_to(out, ",{:.4f}", hours);
    write_out(text);
  }
  text.push_back('\n');
  write_out(text);
}

void write_row(model::ObjectWriter& object, const Report& report, const ReportRow& row) {
  const auto write_hours = [&](model::JsonText& text, Resource resource) {
    fmt::format_to(std::back_inserter(text), "{:.4f}", row.totals.hours[resource]);
  };
  object.string_or_null("key", report.key_text(row));
  for (const auto& [name, value] : report.facts_of(row)) object.string_or_null(name, value);
  if (report.is_by_job()) object.string_or_null("cluster", report.cluster_of(row));
  object.number("jobs", row.jobs);
  object.number("nodes", row.nodes);
  object.string("started", format_time(row.totals.started));
  object.string("ended", format_time(row.totals.ended));
  write_hours(object.member("object_hours"), Resource::hca_object);
  object.number("refusals", row.totals.refusals);
  model::write_object(object.member("peaks"), [&](model::ObjectWriter& peaks) {
    for (const Resource resource : kResources) peaks.number(key_of(resource), row.totals.peaks[resource]);
  });
  model::write_object(object.member("hours"), [&](model::ObjectWriter& hours) {
    for (const Resource resource : kResources) {
      if (row.totals.peaks[resource] != 0) write_hours(hours.member(key_of(resource)), resource);
    }
  });
}

// A row at a time, since a tree of them all would take gigabytes.
void print_report_json(const Report& report, const Entries& entries, Json rest) {
  rest.update({{"by", report.by()}, {"host", host_name()}, {"time", format_time(wall_time())}});
  model::JsonText text;
  text.append(std::string_view("{\"rows\": ["));
  for (const ReportRow* const& entry : entries) {
    text.append(std::string_view(&entry == entries.data() ? "\n  " : ",\n  "));
    model::write_object(text, [&](model::ObjectWriter& object) { write_row(object, report, *entry); });
    write_out(text);
  }
  text.append("\n]," + to_text(rest).substr(1) + "\n");
  write_out(text);
}

}  // namespace

int report(CommandLine& line) {
  Selection selection;
  Sources sources;
  std::vector<std::string> by{"user"};
  std::optional<std::string> account;
  std::optional<WallTime> until;
  bool as_csv = false;
  std::optional<unsigned> most;
  bool shows_all = false;
  const auto take_key = [&](const std::string& key) {
    by.clear();
    for (const std::string_view each : split(key, ", ")) {
      std::string part = one_of(each, {"user", "account", "partition", "job", "node", "namespace", "owner"});
      if (std::ranges::count(by, part) == 0) by.push_back(std::move(part));
    }
    if (by.empty() || (by.size() > 1 && std::ranges::count(by, "job") != 0))
      throw UsageError("give job alone, or other keys such as user,account");
  };
  add_target(line, selection.filter);
  add_filters(line, selection.filter);
  add_until(line, until);
  line.value("--account", "NAME", account, "Only the jobs of this account");
  add_sources(line, sources);
  add_wide(line);
  line.value("--by", "KEY", take_key,
             "What a row is: user, account, partition, job, node, namespace or owner; or several")
      .shows_default("user");
  line.flag("--csv", as_csv, "Print CSV").excludes({"--json"});
  line.number("--top", most, "Only so many rows");
  line.flag("-a,--all", shows_all, "Every row, in a table too");
  line.parse({"rdmactl report --by account --since 7d", "rdmactl report --by job --csv --from /shared/rdmacg"});
  if (until && until <= selection.filter.since)
    throw UsageError("--until must be after --since; for December, give --since 2026-12 --until 2027-01");

  Report sums(by);
  const auto add = [&](const model::Finished& record) {
    if ((!until || record.ended < *until) &&
        (!account || model::label_of(record.group.labels, "account") == from_bytes(*account)))
      sums.add(record);
  };
  const Coverage coverage = read_records(sources, selection, {.finished = add});
  const std::size_t all = sums.size();
  const Entries entries = sums.first(most.value_or(line.wants_json() || as_csv || shows_all ? all : kShownRows));
  if (line.wants_json()) {
    print_report_json(sums, entries, coverage.added_to({{"truncated", entries.size() < all}}));
  } else if (as_csv) {
    print_report_csv(sums, entries);
  } else {
    all == 0 ? print_line("No such job has ended.") : print_report_table(sums, entries);
    print_line(all == 0 ? "For running jobs, see rdmactl top."
                        : "QP to MR_MEM are the highest peak of one job. Running jobs are left out.");
    if (entries.size() < all)
      print_line(fmt::format("These are the first {} of {} rows; --all shows them all.", entries.size(), all));
  }
  return coverage.report_gaps();
}

}  // namespace rdmacg::cli
