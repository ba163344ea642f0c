#include "cli/output.h"

#include <fmt/chrono.h>
#include <libsmartcols.h>
#include <pwd.h>

#include "base/text.h"
#include "cli/groups.h"
#include "policy/limit.h"

namespace rdmacg::cli {

void print_line(std::string_view line, std::FILE* stream) { std::fputs((printable(line) + "\n").c_str(), stream); }

void print_json(const Json& json, std::FILE* stream) { std::fputs((to_text(json, 2) + "\n").c_str(), stream); }

void print_json_line(const Json& json, std::FILE* stream) { std::fputs((to_text(json) + "\n").c_str(), stream); }

void complain(std::string_view message) { print_line(fmt::format("rdmactl: {}", message), stderr); }

Json error_json(std::string_view message, Json others) {
  others.update({{"ok", false}, {"error", from_bytes(to_bytes(message))}});
  return others;
}

Table::Table(const std::vector<Column>& columns) : table_(scols_new_table(), scols_unref_table) {
  scols_table_enable_noencoding(table_.get(), 1);
  // Never cut or fold a name to fit the terminal: people paste them into commands.
  scols_table_set_termforce(table_.get(), SCOLS_TERMFORCE_NEVER);
  for (const Column& column : columns) {
    const int flags = column.style == Style::tree
                          ? SCOLS_FL_TREE
                          : SCOLS_FL_WRAP | (column.style == Style::number ? SCOLS_FL_RIGHT : 0);
    if (column.style == Style::number) number_widths_[&column - columns.data()] = std::strlen(column.title);
    libscols_column* made = scols_table_new_column(table_.get(), column.title, 0, flags);
    if (column.style != Style::tree)
      scols_column_set_wrapfunc(made, scols_wrapnl_chunksize, scols_wrapnl_nextchunk, nullptr);
  }
}

libscols_line* Table::add(const std::vector<Cell>& cells, libscols_line* parent) {
  for (auto& [column, width] : number_widths_) {
    for (const std::string& text : cells.at(column)) width = std::max(width, text.size());
  }
  return rows_.emplace_back(scols_table_new_line(table_.get(), parent), cells).first;
}

libscols_line* Table::add_plain(const std::vector<std::string>& cells) {
  std::vector<Cell> lines(cells.size());
  std::ranges::transform(cells, lines.begin(), [](const std::string& text) { return Cell{text}; });
  return add(lines);
}

void Table::print() const {
  for (const auto& [line, cells] : rows_) {
    for (std::size_t column = 0; column < cells.size(); ++column) {
      // The library aligns only the first line of a cell.
      const std::size_t width = number_widths_.contains(column) ? number_widths_.at(column) : 0;
      Cell shown;
      for (const std::string& text : cells[column]) shown.push_back(fmt::format("{:>{}}", printable(text), width));
      scols_line_set_data(line, column, join(shown, "\n").c_str());
    }
  }
  scols_print_table(table_.get());
}

std::string amount_text(Resource resource, std::optional<Count> amount) {
  return amount ? policy::format_amount(resource, *amount) : "-";
}

std::vector<std::string> peak_lines(const model::GroupReport& group) {
  std::map<std::string, std::vector<std::string>> by_device;
  each_usage(group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
    if (usage.peak == 0 && usage.refused == 0) return;
    by_device[device].push_back(
        fmt::format("{} {}{}{}", key_of(resource), amount_text(resource, usage.peak),
                    usage.effective_limit ? " of " + amount_text(resource, usage.effective_limit) : "",
                    usage.refused == 0 ? "" : fmt::format(" ({} refused)", usage.refused)));
  });
  std::vector<std::string> lines;
  lines.reserve(by_device.size());
  for (const auto& [device, peaks] : by_device) lines.push_back(fmt::format("{}: {}", device, join(peaks, ", ")));
  return lines;
}

std::string user_name(uid_t uid) {
  // Each look-up may go to a directory server.
  static std::map<uid_t, std::string> names;
  const auto [entry, is_new] = names.try_emplace(uid);
  if (is_new) {
    const passwd* user = getpwuid(uid);
    entry->second = user != nullptr ? user->pw_name : std::to_string(uid);
  }
  return entry->second;
}

std::string local_time(WallTime time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm parts{};
  localtime_r(&seconds, &parts);
  return fmt::format("{:%Y-%m-%d %H:%M:%S}", parts);
}

}  // namespace rdmacg::cli
