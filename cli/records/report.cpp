// report: who used most.
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "base/files.h"
#include "base/text.h"
#include "cli/output.h"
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
  using Entry = std::pair<std::string, ReportRow>;

  explicit Report(std::string by) : by_(std::move(by)), is_by_job_(by_ == "job") {}

  void add(const model::Finished& record) {
    if (record.group.overlaps) return;
    const std::string job = job_key(record);
    const std::size_t known = rows_.size();
    ReportRow& row = row_of(is_by_job_ ? job : by_ == "node" ? record.host : fact_of(record.group, by_));
    const bool is_new = rows_.size() != known;
    const std::uint32_t node = names_(record.host);
    if (is_new) row = {.nodes = 1, .first_node = node, .number = static_cast<std::uint32_t>(rows_.size())};
    row.totals.add(record);
    if (node != row.first_node && is_first(later_nodes_, row, node)) ++row.nodes;
    if (is_by_job_ ? is_new : is_first(jobs_, row, names_(job))) ++row.jobs;
    for (std::size_t index = 0; is_by_job_ && index < kJobFacts.size(); ++index) {
      if (row.facts.at(index) == 0) row.facts.at(index) = names_(fact_of(record.group, kJobFacts.at(index)));
    }
  }

  [[nodiscard]] std::size_t size() const { return rows_.size(); }

  // Those that used most. Their figures are copied, since a million rows do not fit in a cache.
  [[nodiscard]] std::vector<const Entry*> first(std::size_t count) const {
    struct Rank {
      std::pair<double, Count> use;
      const Entry* entry;
    };
    std::vector<Rank> ranks;
    ranks.reserve(rows_.size());
    for (const Entry& entry : rows_) {
      const Totals& totals = entry.second.totals;
      ranks.push_back({{totals.hours[Resource::hca_object], totals.peaks[Resource::hca_object]}, &entry});
    }
    const auto is_before = [](const Rank& a, const Rank& b) {
      return a.use != b.use ? a.use > b.use : a.entry->first < b.entry->first;
    };
    const auto end = ranks.begin() + static_cast<std::ptrdiff_t>(std::min(count, ranks.size()));
    std::nth_element(ranks.begin(), end, ranks.end(), is_before);
    std::sort(ranks.begin(), end, is_before);
    std::vector<const Entry*> entries;
    std::transform(ranks.begin(), end, std::back_inserter(entries), [](const Rank& rank) { return rank.entry; });
    return entries;
  }

  // Empty for the jobs that lack the label.
  [[nodiscard]] std::string key_text(const Entry& entry) const {
    const std::string& key = entry.first;
    if (!is_by_job_) return key;
    if (entry.second.facts.back() != 0) return names_[entry.second.facts.back()];
    return key.starts_with('/') ? key.substr(0, key.rfind(' ', key.rfind(' ') - 1)) : key;
  }

  // With their names, for a job.
  [[nodiscard]] std::vector<std::pair<const char*, std::string_view>> facts_of(const Entry& entry) const {
    if (!is_by_job_) return {};
    std::vector<std::pair<const char*, std::string_view>> facts{
        {"job", entry.first.starts_with('/') ? "" : std::string_view(entry.first)}};
    for (std::size_t index = 0; index + 1 < kJobFacts.size(); ++index)
      facts.emplace_back(kJobFacts.at(index), names_[entry.second.facts.at(index)]);
    return facts;
  }

  [[nodiscard]] const std::string& by() const { return by_; }

 private:
  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t row = 0;  // counted from 1
  };

  // With a million rows, a std::unordered_map spends a quarter of the whole time on cache misses. This has one for each
  // row.
  ReportRow& row_of(const std::string& key) {
    const auto place_of = [this](std::uint32_t hash, const auto& is_wanted) -> Slot& {
      std::size_t at = hash % slots_.size();
      while (slots_[at].row != 0 && !(slots_[at].hash == hash && is_wanted(slots_[at].row - 1)))
        at = (at + 1) % slots_.size();
      return slots_[at];
    };
    if (2 * rows_.size() >= slots_.size()) {
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.row != 0) place_of(slot.hash, [](std::size_t /*row*/) { return false; }) = slot;
      }
    }
    const auto hash = static_cast<std::uint32_t>(std::hash<std::string>()(key));
    Slot& slot = place_of(hash, [&](std::size_t row) { return rows_[row].first == key; });
    if (slot.row == 0) {
      rows_.emplace_back(key, ReportRow());
      slot = {hash, static_cast<std::uint32_t>(rows_.size())};
    }
    return rows_[slot.row - 1].second;
  }

  static std::string fact_of(const model::GroupReport& group, const std::string& name) {
    if (name == "alias") return group.job.alias;
    return name == "user" && group.uid ? owner_of(group) : model::label_of(group.labels, name);
  }

  static bool is_first(std::unordered_set<std::uint64_t>& seen, const ReportRow& row, std::uint32_t name) {
    return seen.insert(std::uint64_t{row.number} << 32 | name).second;
  }

  std::string by_;
  bool is_by_job_;
  Names names_;
  std::deque<Entry> rows_;
  std::vector<Slot> slots_{64};
  std::unordered_set<std::uint64_t> later_nodes_;
  std::unordered_set<std::uint64_t> jobs_;
};

using Entries = std::vector<const Report::Entry*>;

void print_report_table(const Report& report, const Entries& entries) {
  using enum Table::Style;
  const bool is_by_job = report.by() == "job";
  std::string title = report.by();
  std::ranges::transform(title, title.begin(), [](char c) { return static_cast<char>(c - 'a' + 'A'); });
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
  for (const Report::Entry* entry : entries) {
    const ReportRow& row = entry->second;
    const std::string key = report.key_text(*entry);
    std::vector<std::string> cells{
        key.empty() ? "-" : key,
        is_by_job ? shortened(report.facts_of(*entry).at(1).second, 10) : std::to_string(row.jobs),
        std::to_string(row.nodes)};
    row.totals.add_peak_cells(cells);
    const double hours = std::min(row.totals.hours[Resource::hca_object], 1e18);
    cells.push_back(hours < 1000 ? fmt::format("{:.1f}", hours)
                                 : compact_amount(Resource::other, static_cast<Count>(hours)));
    cells.push_back(compact_amount(Resource::other, row.totals.refusals));
    table.add_plain(cells);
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
                 report.by() == "job" ? ",job,user,account,partition,name" : "");
  for (const Resource resource : kResources) fmt::format_to(out, ",peak_{}", key_of(resource));
  for (const Report::Entry* entry : entries) {
    const ReportRow& row = entry->second;
    fmt::format_to(out, "\n{}", csv_text(report.key_text(*entry)));
    for (const auto& [name, value] : report.facts_of(*entry)) fmt::format_to(out, ",{}", csv_text(value));
    fmt::format_to(out, ",{},{},{},{},{:.4f},{}", row.jobs, row.nodes, format_time(row.totals.started),
                   format_time(row.totals.ended), row.totals.hours[Resource::hca_object], row.totals.refusals);
    for (const Count peak : row.totals.peaks.values) fmt::format_to(out, ",{}", peak);
    write_out(text);
  }
  text.push_back('\n');
  write_out(text);
}

void write_row(model::ObjectWriter& object, const Report& report, const Report::Entry& entry) {
  const ReportRow& row = entry.second;
  const auto write_hours = [&](model::JsonText& text, Resource resource) {
    fmt::format_to(std::back_inserter(text), "{:.4f}", row.totals.hours[resource]);
  };
  object.string_or_null("key", report.key_text(entry));
  for (const auto& [name, value] : report.facts_of(entry)) object.string_or_null(name, value);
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
  for (const Report::Entry* const& entry : entries) {
    text.append(std::string_view(&entry == entries.data() ? "\n  " : ",\n  "));
    model::write_object(text, [&](model::ObjectWriter& object) { write_row(object, report, *entry); });
    write_out(text);
  }
  text.append("\n]," + to_text(rest).substr(1) + "\n");
  write_out(text);
}

}  // namespace

int report(const Arguments& arguments) {
  if (arguments.csv && arguments.json) throw Failure("give --csv or --json, not both", kExitUsage);
  Report sums(arguments.by);
  const Coverage coverage = read_records(arguments, selection_of(arguments),
                                         {.finished = [&](model::Finished& record) { sums.add(record); }});
  const std::size_t all = sums.size();
  const Entries entries =
      sums.first(arguments.most.value_or(arguments.json || arguments.csv || arguments.all ? all : kShownRows));
  if (arguments.json) {
    print_report_json(sums, entries, coverage.added_to({{"truncated", entries.size() < all}}));
  } else if (arguments.csv) {
    print_report_csv(sums, entries);
  } else {
    all == 0 ? print_line("No such job has ended.") : print_report_table(sums, entries);
    print_line(all == 0 ? "For running jobs, see rdmactl top."
                        : "QP to MR_MEM are the highest peak of one job. Running jobs are left out.");
    if (entries.size() < all)
      print_line(fmt::format("These are the first {} of {} rows; --all shows them all.", entries.size(), all));
  }
  return coverage.complain();
}

}  // namespace rdmacg::cli
