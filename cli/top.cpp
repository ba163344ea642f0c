// The live screen.
#include <unistd.h>

#include <cwchar>

#include "base/text.h"
#include "cli/client.h"
#include "cli/devices.h"
#include "cli/groups.h"
#include "cli/output.h"

// Its macros would rename members of the standard library.
#define NCURSES_NOMACROS
#include <curses.h>

namespace rdmacg::cli {
namespace {

struct Row {
  std::string name;
  std::string device;
  Resource resource;
  Count use;
  std::optional<Count> limit;
  std::optional<Count> table;
  Count peak;
  Count refused;
};

// Negative if there is nothing to measure against.
double percent(Count use, std::optional<Count> of) {
  return !of ? -1 : *of == 0 ? 100 : 100.0 * static_cast<double>(use) / static_cast<double>(*of);
}

std::string percent_text(double value) { return value < 0 ? "-" : fmt::format("{:.0f}%", value); }

struct Column {
  const char* title;
  int width;  // negative is left-aligned; the first takes what is left
  std::string (*text)(const Row&);
  double (*rank)(const Row&);  // null sorts by the text
};

constexpr std::array<Column, 9> kColumns{{
    {"CGROUP", 0, [](const Row& row) { return row.name; }, nullptr},
    {"DEVICE", -8, [](const Row& row) { return row.device; }, nullptr},
    {"RESOURCE", -10, [](const Row& row) { return std::string(key_of(row.resource)); }, nullptr},
    // Bytes would always outrank objects.
    {"USE", 7, [](const Row& row) { return amount_text(row.resource, row.use); },
     [](const Row& row) { return static_cast<double>(row.use) / (row.resource == Resource::mr_mem ? 1e12 : 1); }},
    {"LIMIT", 7, [](const Row& row) { return amount_text(row.resource, row.limit); },
     [](const Row& row) { return static_cast<double>(row.limit.value_or(0)); }},
    {"%LIM", 4, [](const Row& row) { return percent_text(percent(row.use, row.limit)); },
     [](const Row& row) { return percent(row.use, row.limit); }},
    {"%DEV", 4, [](const Row& row) { return percent_text(percent(row.use, row.table)); },
     [](const Row& row) { return percent(row.use, row.table); }},
    {"PEAK", 7, [](const Row& row) { return amount_text(row.resource, row.peak); },
     [](const Row& row) { return static_cast<double>(row.peak); }},
    {"REFUSED", 7, [](const Row& row) { return std::to_string(row.refused); },
     [](const Row& row) { return static_cast<double>(row.refused); }},
}};
constexpr std::size_t kByLimit = 5;

std::vector<Row> fetch_rows(const Arguments& arguments) {
  const LiveGroups live = live_groups(arguments);
  std::map<std::string, PerResource<std::optional<Count>>> tables;
  for (const model::DeviceReport& device : live.node.devices) tables[device.name] = device.tables;
  const Principals principals(live.groups);
  std::vector<Row> rows;
  for (const model::GroupReport& group : live.groups) {
    if (!principals.contains(group.path)) continue;
    const std::string name = group.kind == model::GroupKind::job ? "job " + group.job.label() : group.path;
    each_usage(group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
      if (usage.current == 0 && usage.refused == 0) return;
      rows.push_back({name, device, resource, usage.current, usage.effective_limit, tables[device][resource],
                      usage.peak, usage.refused});
    });
  }
  return rows;
}

// The rows show what jobs hold. This has the rest too.
std::string fullest_table() {
  std::string text;
  double most = 0;
  for (const model::DeviceUse& device : device_uses()) {
    for (const Resource resource : kResources) {
      if (fullness(device.tables[resource]) <= most) continue;
      most = fullness(device.tables[resource]);
      text = "Fullest table: " + table_text(device.name, resource, device.tables[resource]);
    }
  }
  return printable(text);
}

// Pads to `width` cells, or keeps the end, which is what tells cgroups apart.
std::string fit(const std::string& text, int width) {
  const std::string safe = printable(text);
  std::vector<std::pair<std::size_t, int>> characters;  // bytes and cells
  std::mbstate_t state{};
  int cells = 0;
  for (std::size_t at = 0; at < safe.size(); at += characters.back().first) {
    wchar_t wide = 0;
    const auto size = static_cast<std::ptrdiff_t>(std::mbrtowc(&wide, &safe[at], safe.size() - at, &state));
    characters.emplace_back(std::max<std::ptrdiff_t>(size, 1), size > 0 ? std::max(wcwidth(wide), 0) : 1);
    cells += characters.back().second;
  }
  const int room = std::abs(width);
  std::size_t start = 0;
  for (auto each = characters.begin(); cells + (start == 0 ? 0 : 1) > room && each != characters.end(); ++each) {
    start += each->first;
    cells -= each->second;
  }
  const std::string kept = (start == 0 ? "" : "<") + safe.substr(start);
  const std::string padding(static_cast<std::size_t>(std::max(room - cells - (start == 0 ? 0 : 1), 0)), ' ');
  return width < 0 ? kept + padding : padding + kept;
}

class View {
 public:
  void set_rows(std::vector<Row> rows) {
    rows_ = std::move(rows);
    footer_ = fullest_table();
    sort();
  }

  // False to quit.
  bool press(int key, int page) {
    if (key == '>' || key == KEY_RIGHT || key == 's') sort_by_ = (sort_by_ + 1) % kColumns.size();
    if (key == '<' || key == KEY_LEFT) sort_by_ = (sort_by_ + kColumns.size() - 1) % kColumns.size();
    if (key == 'r') reversed_ = !reversed_;
    first_ += key == KEY_DOWN ? 1 : key == KEY_UP ? -1 : key == KEY_NPAGE ? page : key == KEY_PPAGE ? -page : 0;
    sort();
    return key != 'q';
  }

  [[nodiscard]] std::string title() const {
    return fmt::format("rdmactl top: by {}{}   < > sort   r reverse   q quit", kColumns.at(sort_by_).title,
                       reversed_ ? ", reversed" : "");
  }

  [[nodiscard]] const std::string& footer() const { return footer_; }

  // The heading comes first.
  std::vector<std::string> lines(int width, int height) {
    first_ = std::clamp(first_, 0, std::max(static_cast<int>(rows_.size()) - height + 1, 0));
    std::vector<std::string> result{line(nullptr, width)};
    for (auto row = rows_.begin() + first_; row != rows_.end() && std::ssize(result) < height; ++row)
      result.push_back(line(&*row, width));
    return result;
  }

 private:
  static std::string line(const Row* row, int width) {
    int left = width;
    for (const Column& column : kColumns) left -= column.width == 0 ? 0 : std::abs(column.width) + 1;
    std::vector<std::string> cells;
    cells.reserve(kColumns.size());
    for (const Column& column : kColumns)
      cells.push_back(fit(row == nullptr ? column.title : column.text(*row),
                          column.width == 0 ? -std::max(left, 8) : column.width));
    return join(cells, " ");
  }

  void sort() {
    const Column& column = kColumns.at(sort_by_);
    const auto before = [&](const Row& a, const Row& b) {
      return column.rank == nullptr ? column.text(a) < column.text(b) : column.rank(a) > column.rank(b);
    };
    std::ranges::stable_sort(rows_,
                             [&](const Row& a, const Row& b) { return reversed_ ? before(b, a) : before(a, b); });
  }

  std::vector<Row> rows_;
  std::string footer_;
  std::size_t sort_by_ = kByLimit;
  bool reversed_ = false;
  int first_ = 0;
};

void draw(View& view, const std::string& trouble) {
  erase();
  mvaddnstr(0, 0, (trouble.empty() ? view.title() : printable(trouble)).c_str(), COLS);
  int y = 1;
  for (const std::string& line : view.lines(COLS, LINES - 2)) {
    attrset(y == 1 ? A_REVERSE : A_NORMAL);
    mvaddstr(y++, 0, line.c_str());
  }
  attrset(A_NORMAL);
  mvaddnstr(LINES - 1, 0, view.footer().c_str(), COLS);
  refresh();
}

void watch(View& view, const Arguments& arguments) {
  const std::unique_ptr<SCREEN, int (*)(SCREEN*)> screen(newterm(nullptr, stdout, stdin),
                                                         [](SCREEN*) { return endwin(); });
  if (!screen) throw Failure("cannot use this terminal; check TERM");
  cbreak();
  noecho();
  curs_set(0);
  keypad(stdscr, true);
  timeout(static_cast<int>(arguments.delay_seconds * 1000));
  for (std::string trouble; isatty(STDIN_FILENO) != 0;) {
    draw(view, trouble);
    const int key = getch();
    if (!view.press(key, LINES - 2)) return;
    if (key != ERR) continue;
    // The daemon may restart, or the job end, while we watch.
    try {
      view.set_rows(fetch_rows(arguments));
      trouble.clear();
    } catch (const Failure& failure) {
      trouble = failure.what();
    }
  }
}

}  // namespace

int top(const Arguments& arguments) {
  if (arguments.json) return status(arguments);
  View view;
  view.set_rows(fetch_rows(arguments));
  if (isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0) {
    watch(view, arguments);
  } else {
    for (const std::string& line : view.lines(120, std::numeric_limits<int>::max())) std::puts(line.c_str());
    std::puts(view.footer().c_str());
  }
  return 0;
}

}  // namespace rdmacg::cli
