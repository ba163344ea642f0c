// Lays text out for a terminal. Everything here makes its text safe for one.
#pragma once

#include <string>
#include <vector>

namespace rdmacg::cli {

// The terminal's, or $COLUMNS, or 80.
std::size_t line_width();
// From now on, nothing is folded or cut.
void use_any_width();

// The columns that printable text takes.
std::size_t cells_of(std::string_view text);

// Printable, and cut in the middle if it does not fit. A container's id is the first to be shortened.
std::string shortened(std::string_view text, std::size_t room);

// Lines that fit, broken between words. The first starts with `first`, and the others with `indent` spaces.
std::vector<std::string> folded(std::string_view first, std::string_view text, std::size_t indent);

class Table {
 public:
  // A name that leaves the other columns no room gets a line of its own, since people paste names into commands.
  // Only the first column can be one.
  enum class Style { text, number, name };
  struct Column {
    std::string title;
    Style style = Style::text;
  };
  // A cell has one or more lines.
  using Cell = std::vector<std::string>;

  explicit Table(std::vector<Column> columns);

  void add(std::vector<Cell> cells);
  void add_plain(const std::vector<std::string>& cells);

  [[nodiscard]] std::vector<std::string> lines() const;
  void print() const;

 private:
  [[nodiscard]] std::vector<std::size_t> widths() const;

  std::vector<Column> columns_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace rdmacg::cli
