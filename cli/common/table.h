// A table for a terminal, laid out by libsmartcols. It makes its text safe for one.
#pragma once

#include <string>
#include <vector>

namespace rdmacg::cli {

class Table {
 public:
  // A name that leaves the other columns no room gets a line of its own, since people paste names into commands.
  // Only the first column can be one.
  enum class Style { text, number, name };
  struct Column {
    std::string title;
    Style style = Style::text;
  };
  using Row = std::vector<std::string>;

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  // Cells that it lacks are empty.
  void add(Row row);
  // For a row whose cells have several lines.
  void add_tall(const std::vector<std::vector<std::string>>& cells);

  [[nodiscard]] std::vector<std::string> lines() const;
  void print() const;

 private:
  std::vector<Column> columns_;
  std::vector<Row> rows_;
};

}  // namespace rdmacg::cli
