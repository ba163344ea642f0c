// The live screen.
#include <unistd.h>

#include <cmath>

#include "base/files.h"
#include "base/text.h"
#include "cli/common/device_text.h"
#include "cli/common/groups.h"
#include "cli/common/layout.h"
#include "cli/common/output.h"
#include "cli/common/table.h"
#include "cli/live/overview.h"
#include "cli/live/status.h"
#include "cli/live/top_columns.h"

// Its macros would rename members of the standard library.
#define NCURSES_NOMACROS
#include <curses.h>

namespace rdmacg::cli {
namespace {

// The last two are also the numbers of their colours.
enum class Look : short { plain = -1, heading = 0, alarming = 1, worrying = 2 };

struct Line {
  std::string text;
  Look look = Look::plain;
  bool is_chosen = false;
};

Look look_of(double share) { return share >= 0.9 ? Look::alarming : share >= 0.7 ? Look::worrying : Look::plain; }

Line bar_of(const model::DeviceUse& device, int width) {
  const Resource resource = fullest_table(device);
  const model::TableUse& use = device.tables[resource];
  const auto length = static_cast<std::size_t>(std::clamp(width - 50, 10, 50));
  const auto filled =
      static_cast<std::size_t>(std::ceil(std::clamp(fullness(use), 0.0, 1.0) * static_cast<double>(length) - 0.1));
  return {fmt::format("{} {} [{:<{}}] {:>4} {}{} of {}", fit(device.name, -12), fit(key_of(resource), -6),
                      std::string(filled, '|'), length, percent_text(fullness(use)), amount_text(resource, use.used),
                      use.is_lower_bound ? "+" : "", amount_text(resource, use.size())),
          look_of(fullness(use))};
}

// Its processes and its latest event take two more calls, so they are read only while it is open.
std::vector<Line> detail_of(const OverviewRow& row) {
  using enum Table::Style;
  const model::GroupReport& group = row.group;
  std::vector<Line> lines;
  const auto add = [&](const std::vector<std::string>& more) {
    for (const std::string& text : more) lines.push_back({text});
  };
  add(folded("", fmt::format("{} of {}, in {}", row.name, owner_of(group), group.path), 2));
  if (!group.labels.empty()) add(folded("", labels_text(group.labels), 2));
  Table usage({{"DEVICE"},
               {"RESOURCE"},
               {"USE", number},
               {"LIMIT", number},
               {"PEAK", number},
               {"CREATED", number},
               {"REFUSED", number}});
  each_usage(group, [&](const std::string& device, Resource resource, const model::Usage& each) {
    if (each.peak == 0 && each.refused == 0) return;
    usage.add({device, key_of(resource), amount_text(resource, each.current),
               amount_text(resource, each.effective_limit), amount_text(resource, each.peak),
               amount_text(resource, each.created), std::to_string(each.refused)});
  });
  add({""});
  add(usage.lines());
  for (const model::Event& event : newest_events({.cgroup = group.path, .since = group.started}, 1)) {
    add({""});
    add(folded(local_time(event.last_time) + " ", event.message, 2));
  }
  std::vector<model::ProcessReport> processes = processes_of({.cgroup = group.path});
  const auto held = [&](const model::ProcessReport& process) {
    return process.devices.contains(row.tightest.device)
               ? process.devices.at(row.tightest.device)[row.tightest.resource]
               : 0;
  };
  std::ranges::stable_sort(processes, std::greater(), held);
  Table holders({{"PID", number},
                 {"COMMAND"},
                 {fmt::format("{} on {}", key_of(row.tightest.resource), printable(row.tightest.device)), number}});
  for (const model::ProcessReport& process : processes)
    holders.add({std::to_string(process.pid), process.command, amount_text(row.tightest.resource, held(process))});
  add({""});
  add(holders.lines());
  return lines;
}

class View {
 public:
  View(Filter filter, bool is_by_user) : filter_(std::move(filter)), is_by_user_(is_by_user) { update(); }

  void update() {
    overview_ = read_overview(filter_, is_by_user_);
    columns_ = top_columns(has_pools() && !is_by_user_);
    sort();
    if (!detail_.empty()) open_detail();
  }

  // False to quit.
  bool press(int key, int page) {
    constexpr int kEscape = 27;
    const int move = key == KEY_DOWN || key == 'j' ? 1
                     : key == KEY_UP || key == 'k' ? -1
                     : key == KEY_NPAGE            ? page
                     : key == KEY_PPAGE            ? -page
                                                   : 0;
    const bool toggles = key == '\n' || key == '\r' || key == KEY_ENTER || key == 'd';
    if (!detail_.empty()) {
      detail_first_ = std::clamp(detail_first_ + move, 0, static_cast<int>(detail_.size()) - 1);
      if (toggles || key == kEscape || key == KEY_BACKSPACE) detail_.clear();
      return key != 'q';
    }
    if (key == '>' || key == KEY_RIGHT || key == 's') sort_by_ = (sort_by_ + 1) % columns_.size();
    if (key == '<' || key == KEY_LEFT) sort_by_ = (sort_by_ + columns_.size() - 1) % columns_.size();
    if (key == 'u') {
      is_by_user_ = !is_by_user_;
      update();
    }
    if (key == 'r') reversed_ = !reversed_;
    sort();
    if ((move != 0 || toggles) && !overview_.rows.empty()) {
      chosen_ =
          overview_.rows[std::clamp(chosen_index() + move, 0, static_cast<int>(overview_.rows.size()) - 1)].group.path;
    }
    detail_first_ = 0;
    if (toggles && !is_by_user_) open_detail();
    return key != 'q';
  }

  // Without a height, everything is shown.
  std::vector<Line> lines(int width, std::optional<int> height) {
    const std::string state = overview_.node.is_disabled ? "LIMITS ARE DISABLED" : in_words(overview_.node.meter.kind);
    std::vector<Line> result{{fmt::format("{}  {}  {}", printable(host_name()), local_time(wall_time()), state),
                              overview_.node.is_disabled ? Look::alarming : Look::plain}};
    if (!detail_.empty()) {
      result.insert(result.end(), detail_.begin() + std::min<std::ptrdiff_t>(detail_first_, std::ssize(detail_) - 1),
                    detail_.end());
      return result;
    }
    const auto devices = static_cast<int>(overview_.devices.size());
    const int bars = std::min(devices, height ? std::max(*height / (has_pools() ? 6 : 3) + 1, 1) : devices);
    for (int index = 0; index < bars; ++index) {
      const model::DeviceUse& device = overview_.devices[index];
      result.push_back(bar_of(device, width));
      if (const auto table = fullest_pool(device); table && pool_fullness(device.tables[*table]) > 0)
        result.push_back({"  " + shortened(pool_text(device, *table, width / 60), std::max(width - 2, 1)),
                          look_of(pool_fullness(device.tables[*table]))});
    }
    result.push_back({devices == 0     ? "There is no RDMA device."
                      : bars < devices ? fmt::format("and {} emptier devices", devices - bars)
                                       : ""});
    result.push_back({row_text(columns_, nullptr, width), Look::heading});

    const auto rows = static_cast<int>(overview_.rows.size());
    const int room = height ? std::max(*height - static_cast<int>(result.size()), 1) : rows;
    const int chosen = chosen_index();
    first_ = std::clamp(std::clamp(first_, chosen - std::max(room, 1) + 1, chosen), 0, std::max(rows - room, 0));
    hidden_rows_ = std::max(rows - room, 0);
    for (int index = first_; index < std::min(rows, first_ + room); ++index) {
      const OverviewRow& row = overview_.rows[index];
      result.push_back({row_text(columns_, &row, width), look_of(std::max(row.tightest.of_limit, row.largest_share)),
                        index == chosen});
    }
    if (rows == 0)
      result.push_back(
          {geteuid() == 0 ? "Nothing holds an RDMA object." : "Nothing that you may see holds an RDMA object."});
    return result;
  }

  [[nodiscard]] std::string help() const {
    if (!detail_.empty()) return "Enter back   arrows scroll   q quit";
    return fmt::format("by {}{}   Enter detail   < > sort   r reverse   u users   q quit{}",
                       columns_.at(sort_by_).title, reversed_ ? ", reversed" : "",
                       hidden_rows_ == 0 ? "" : fmt::format("   {} more", hidden_rows_));
  }

 private:
  [[nodiscard]] bool has_pools() const {
    return std::ranges::any_of(overview_.devices,
                               [](const model::DeviceUse& device) { return fullest_pool(device).has_value(); });
  }

  // The first row, until the user has chosen another.
  [[nodiscard]] int chosen_index() const {
    const auto found =
        std::ranges::find(overview_.rows, chosen_, [](const OverviewRow& row) { return row.group.path; });
    return found == overview_.rows.end() ? 0 : static_cast<int>(found - overview_.rows.begin());
  }

  void open_detail() {
    detail_.clear();
    if (overview_.rows.empty() || overview_.rows[chosen_index()].group.path != chosen_) return;
    detail_ = detail_of(overview_.rows[chosen_index()]);
  }

  void sort() {
    const TopColumn& column = columns_.at(sort_by_);
    const auto before = [&](const OverviewRow& a, const OverviewRow& b) {
      return column.rank == nullptr ? column.text(a) < column.text(b) : column.rank(a) > column.rank(b);
    };
    std::ranges::stable_sort(overview_.rows, [&](const OverviewRow& a, const OverviewRow& b) {
      return reversed_ ? before(b, a) : before(a, b);
    });
  }

  Filter filter_;
  bool is_by_user_;
  Overview overview_;
  TopColumns columns_{};
  std::string chosen_;  // a path, so that the choice follows its row
  std::vector<Line> detail_;
  std::size_t sort_by_ = kByTable;
  bool reversed_ = false;
  int first_ = 0;
  int detail_first_ = 0;
  int hidden_rows_ = 0;
};

bool start_colours() {
  const char* unwanted = std::getenv("NO_COLOR");
  if ((unwanted != nullptr && *unwanted != '\0') || !has_colors() || start_color() == ERR ||
      use_default_colors() == ERR)
    return false;
  init_pair(static_cast<short>(Look::alarming), COLOR_RED, -1);
  init_pair(static_cast<short>(Look::worrying), COLOR_YELLOW, -1);
  return true;
}

void draw(View& view, const std::string& trouble, bool has_colours) {
  const auto put = [](int y, const std::string& text) {
    mvaddstr(y, 0, shortened(text.substr(0, text.find_last_not_of(' ') + 1), static_cast<std::size_t>(COLS)).c_str());
  };
  erase();
  int y = 0;
  for (const Line& line : view.lines(COLS, LINES - 1)) {
    if (y == LINES - 1) break;
    const bool is_coloured = has_colours && line.look > Look::heading;
    attrset(static_cast<int>((line.look == Look::heading ? A_BOLD : A_NORMAL) |
                             (line.is_chosen ? A_REVERSE : A_NORMAL) |
                             static_cast<attr_t>(is_coloured ? COLOR_PAIR(static_cast<int>(line.look)) : 0)));
    put(y++, line.text);
  }
  attrset(A_NORMAL);
  put(LINES - 1, trouble.empty() ? view.help() : trouble);
  refresh();
}

void watch(View& view, double delay_seconds) {
  const std::unique_ptr<SCREEN, int (*)(SCREEN*)> screen(newterm(nullptr, stdout, stdin),
                                                         [](SCREEN*) { return endwin(); });
  if (!screen) throw Error("cannot use this terminal; check TERM");
  const bool has_colours = start_colours();
  cbreak();
  noecho();
  curs_set(0);
  keypad(stdscr, true);
  set_escdelay(100);
  timeout(static_cast<int>(delay_seconds * 1000));
  for (std::string trouble; isatty(STDIN_FILENO) != 0;) {
    draw(view, trouble, has_colours);
    const int key = getch();
    // The daemon may restart, or the job end, while we watch.
    try {
      if (key == ERR) view.update();
      if (!view.press(key, LINES / 2)) return;
      trouble.clear();
    } catch (const Error& error) {
      trouble = error.what();
    }
  }
}

}  // namespace

int top(CommandLine& line) {
  Filter filter;
  double delay_seconds = 2;
  const auto take_delay = [&](const std::string& text) {
    char* end = nullptr;
    delay_seconds = std::strtod(text.c_str(), &end);
    if (*end != '\0' || std::isnan(delay_seconds) || delay_seconds < 0.1 || delay_seconds > 3600)
      throw UsageError(fmt::format("\"{:.40}\" is not a number from 0.1 to 3600", text));
  };
  add_target(line, filter);
  add_user(line, filter);
  add_device(line, filter);
  add_wide(line);
  bool is_by_user = false;
  const auto take_key = [&](const std::string& key) { is_by_user = one_of(key, {"job", "user"}) == "user"; };
  line.value("--by", "KEY", take_key, "What a row is: job or user").shows_default("job").excludes({"--json"});
  line.value("--delay", "SECONDS", take_delay, "Seconds between updates").shows_default("2");
  line.parse({"rdmactl top --delay 0.5"});
  if (line.wants_json()) {
    print_json(status_json(filter));
    return 0;
  }
  View view(filter, is_by_user);
  if (isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0) {
    watch(view, delay_seconds);
  } else {
    for (const Line& each : view.lines(static_cast<int>(line_width()), std::nullopt)) std::puts(each.text.c_str());
  }
  return 0;
}

}  // namespace rdmacg::cli
