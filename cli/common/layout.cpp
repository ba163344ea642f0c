#include "cli/common/layout.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cwchar>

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

// The text is UTF-8, whatever the user's locale. A character that has no width on record takes one column.
std::size_t take_character(std::string_view& text) {
  const Character first = first_character(text);
  text.remove_prefix(std::max<std::size_t>(first.size, 1));
  if (first.size <= 1) return 1;
  const InUtf8 in_utf8;
  const int width = wcwidth(static_cast<wchar_t>(first.code));
  return width < 0 ? 1 : static_cast<std::size_t>(width);
}

// What follows the first `columns`. A wide character that they end in counts as following.
std::string_view after_columns(std::string_view text, std::size_t columns) {
  std::string_view rest = text;
  for (std::size_t taken = 0; !rest.empty() && (taken += take_character(rest)) <= columns;) text = rest;
  return text;
}

}  // namespace

std::size_t line_width() { return chosen_width(); }

void add_wide(CommandLine& line) {
  line.flag(
      "--wide", [] { chosen_width() = kAnyWidth; }, "Fold no line, and shorten no name");
}

std::size_t width_of(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) width += take_character(text);
  return width;
}

std::string shortened(std::string_view text, std::size_t room) {
  constexpr std::size_t kIdDigits = 64;
  constexpr std::size_t kKeptDigits = 12;
  std::string safe = printable(text);
  for (std::size_t at = 0; at < safe.size() && width_of(safe) > room; ++at) {
    const std::size_t end = std::min(safe.find_first_not_of("0123456789abcdef", at), safe.size());
    if (end - at != kIdDigits) at = end;
    if (end - at == kIdDigits) safe.replace(at + kKeptDigits, kIdDigits - kKeptDigits, "..");
  }
  const auto head = [&](std::size_t columns) {
    return safe.substr(0, safe.size() - after_columns(safe, columns).size());
  };
  const std::size_t width = width_of(safe);
  if (width <= room || room < 4) return head(room);
  std::string_view tail = after_columns(safe, width - (room - 1) / 2);
  if (width_of(tail) > (room - 1) / 2) take_character(tail);
  return head((room - 2) / 2).append("..").append(tail);
}

std::vector<std::string> folded(std::string_view first, std::string_view text, std::size_t indent, std::size_t room) {
  std::vector<std::string> lines{printable(first)};
  std::size_t used = width_of(lines.back());
  bool is_start = true;
  for (const std::string_view each : split(text, " ")) {
    const std::string word = shortened(each, room - indent);
    const std::size_t width = width_of(word);
    if (used + (is_start ? 0 : 1) + width > room && used > indent) {
      lines.emplace_back(used = indent, ' ');
      is_start = true;
    }
    lines.back() += is_start ? word : " " + word;
    used += width + (is_start ? 0 : 1);
    is_start = false;
  }
  return lines;
}

}  // namespace rdmacg::cli
