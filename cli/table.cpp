#include "cli/table.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cwchar>
#include <utility>

#include "base/text.h"

namespace rdmacg::cli {
namespace {

constexpr std::size_t kAnyWidth = 1 << 20;

std::size_t& chosen_width() {
  static std::size_t width = [] {
    const char* variable = std::getenv("COLUMNS");
    winsize terminal{};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal);
    const std::size_t found = terminal.ws_col != 0
                                  ? terminal.ws_col
                                  : parse_number<std::size_t>(variable == nullptr ? "" : variable).value_or(80);
    return std::clamp<std::size_t>(found, 40, kAnyWidth);
  }();
  return width;
}

struct Character {
  std::size_t bytes;
  std::size_t cells;
};

// The text is UTF-8, whatever the locale. Where that does not know a character, it takes one column.
Character character_at(std::string_view text, std::size_t at) {
  std::size_t bytes = 1;
  while (at + bytes < text.size() && (text[at + bytes] & 0xc0) == 0x80) ++bytes;
  std::mbstate_t state{};
  wchar_t wide = 0;
  const bool is_known = bytes > 1 && std::mbrtowc(&wide, &text[at], bytes, &state) == bytes && wcwidth(wide) >= 0;
  return {bytes, is_known ? static_cast<std::size_t>(wcwidth(wide)) : 1};
}

// Where the first `cells` columns end.
std::size_t offset_of(std::string_view text, std::size_t cells) {
  std::size_t at = 0;
  for (std::size_t taken = 0; at < text.size();) {
    const Character next = character_at(text, at);
    if ((taken += next.cells) > cells) break;
    at += next.bytes;
  }
  return at;
}

}  // namespace

std::size_t line_width() { return chosen_width(); }

void use_any_width() { chosen_width() = kAnyWidth; }

std::size_t cells_of(std::string_view text) {
  std::size_t cells = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Character next = character_at(text, at);
    at += next.bytes;
    cells += next.cells;
  }
  return cells;
}

std::string shortened(std::string_view text, std::size_t room) {
  constexpr std::size_t kIdDigits = 64;
  constexpr std::size_t kKeptDigits = 12;
  std::string safe = printable(text);
  for (std::size_t at = 0; at < safe.size() && cells_of(safe) > room; ++at) {
    const std::size_t end = std::min(safe.find_first_not_of("0123456789abcdef", at), safe.size());
    if (end - at != kIdDigits) at = end;
    if (end - at == kIdDigits) safe.replace(at + kKeptDigits, kIdDigits - kKeptDigits, "..");
  }
  const std::size_t cells = cells_of(safe);
  if (cells <= room || room < 4) return safe.substr(0, offset_of(safe, room));
  const std::size_t head = offset_of(safe, (room - 2) / 2);
  std::size_t tail = offset_of(safe, cells - (room - 1) / 2);
  if (cells_of(safe.substr(tail)) > (room - 1) / 2) tail += character_at(safe, tail).bytes;
  return safe.substr(0, head) + ".." + safe.substr(tail);
}

std::vector<std::string> folded(std::string_view first, std::string_view text, std::size_t indent) {
  std::vector<std::string> lines{printable(first)};
  std::size_t used = cells_of(lines.back());
  bool is_start = true;
  for (const std::string_view each : split(text, " ")) {
    const std::string word = shortened(each, line_width() - indent);
    const std::size_t cells = cells_of(word);
    if (used + (is_start ? 0 : 1) + cells > line_width() && used > indent) {
      lines.emplace_back(used = indent, ' ');
      is_start = true;
    }
    lines.back() += is_start ? word : " " + word;
    used += cells + (is_start ? 0 : 1);
    is_start = false;
  }
  return lines;
}

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)) {
  std::vector<Cell>& heading = rows_.emplace_back();
  for (const Column& column : columns_) heading.push_back({column.title});
}

void Table::add(std::vector<Cell> cells) {
  for (Cell& cell : cells) std::ranges::transform(cell, cell.begin(), printable);
  cells.resize(columns_.size());
  rows_.push_back(std::move(cells));
}

void Table::add_plain(const std::vector<std::string>& cells) {
  std::vector<Cell> lines(cells.size());
  std::ranges::transform(cells, lines.begin(), [](const std::string& text) { return Cell{text}; });
  add(std::move(lines));
}

std::vector<std::size_t> Table::widths() const {
  std::vector<std::size_t> widths(columns_.size());
  std::size_t others = 0;
  for (std::size_t column = columns_.size(); column-- > 0;) {
    const std::size_t room =
        columns_[column].style != Style::name ? kAnyWidth : line_width() - std::min(line_width(), others);
    widths[column] = columns_[column].title.size();
    for (const std::vector<Cell>& row : rows_) {
      for (const std::string& text : row[column])
        widths[column] = std::max(widths[column], cells_of(text) <= room ? cells_of(text) : 0);
    }
    others += widths[column] + 1;
  }
  return widths;
}

std::vector<std::string> Table::lines() const {
  const std::vector<std::size_t> width = widths();
  std::vector<std::string> lines;
  for (std::vector<Cell> row : rows_) {
    if (!row[0].empty() && cells_of(row[0][0]) > width[0])
      lines.push_back(shortened(std::exchange(row[0], {})[0], line_width()));
    const std::size_t height = std::ranges::max_element(row, {}, &Cell::size)->size();
    for (std::size_t level = 0; level < height; ++level) {
      std::string& line = lines.emplace_back();
      for (std::size_t column = 0; column < row.size(); ++column) {
        const std::string text = level < row[column].size() ? row[column][level] : "";
        const std::string padding(width[column] - std::min(width[column], cells_of(text)), ' ');
        line += (columns_[column].style == Style::number ? padding + text : text + padding) + ' ';
      }
      line.erase(line.find_last_not_of(' ') + 1);
    }
  }
  return lines;
}

void Table::print() const {
  for (const std::string& line : lines()) std::puts(line.c_str());
}

}  // namespace rdmacg::cli
