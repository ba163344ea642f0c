#include "cli/common/table.h"

#include <libsmartcols.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>

#include "base/text.h"
#include "cli/common/layout.h"

namespace rdmacg::cli {
namespace {

// The heading, and a line for each row. The first cell is left empty where it is wider than `room`.
std::vector<std::string> laid_out(const std::vector<Table::Column>& columns, const std::vector<Table::Row>& rows,
                                  std::size_t room) {
  const std::unique_ptr<libscols_table, void (*)(libscols_table*)> table(scols_new_table(), scols_unref_table);
  scols_table_set_termforce(table.get(), SCOLS_TERMFORCE_NEVER);
  // The cells are printable already, and it would spell out the backslashes of systemd's names.
  scols_table_enable_noencoding(table.get(), 1);
  for (const auto& [title, style] : columns)
    scols_table_new_column(table.get(), title.c_str(), 0, style == Table::Style::number ? SCOLS_FL_RIGHT : 0);
  for (const Table::Row& row : rows) {
    libscols_line* line = scols_table_new_line(table.get(), nullptr);
    for (std::size_t column = width_of(row[0]) > room ? 1 : 0; column < row.size(); ++column)
      scols_line_set_data(line, column, row[column].c_str());
  }
  const InUtf8 in_utf8;
  char* text = nullptr;
  const int status = scols_print_table_to_string(table.get(), &text);
  const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
  if (status != 0) throw Error("cannot lay out a table");
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, "\n"))
    lines.emplace_back(line.substr(0, line.find_last_not_of(' ') + 1));
  return lines;
}

}  // namespace

void Table::add(Row row) {
  std::ranges::transform(row, row.begin(), printable);
  row.resize(columns_.size());
  rows_.push_back(std::move(row));
}

void Table::add_tall(const std::vector<std::vector<std::string>>& cells) {
  const std::size_t height = std::ranges::max_element(cells, {}, &std::vector<std::string>::size)->size();
  for (std::size_t level = 0; level < height; ++level) {
    Row row;
    row.reserve(cells.size());
    for (const std::vector<std::string>& cell : cells) row.push_back(level < cell.size() ? cell[level] : "");
    add(std::move(row));
  }
}

std::vector<std::string> Table::lines() const {
  // libsmartcols prints no heading without a row.
  if (rows_.empty()) return {laid_out(columns_, {Row(columns_.size())}, 0).front()};
  if (columns_[0].style != Style::name) return laid_out(columns_, rows_, SIZE_MAX);

  const std::size_t title = width_of(columns_[0].title);
  std::size_t without_names = 0;
  for (const std::string& line : laid_out(columns_, rows_, 0)) without_names = std::max(without_names, width_of(line));
  const std::size_t room = title + line_width() - std::min(line_width(), without_names);
  std::vector<std::string> rest = laid_out(columns_, rows_, room);
  std::vector<std::string> lines{rest.front()};
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    if (width_of(rows_[row][0]) > room) lines.push_back(shortened(rows_[row][0], line_width()));
    if (!rest.at(row + 1).empty()) lines.push_back(std::move(rest[row + 1]));
  }
  return lines;
}

void Table::print() const {
  for (const std::string& line : lines()) std::puts(line.c_str());
}

}  // namespace rdmacg::cli
