// What commands share in showing results. Everything here makes its text safe for a terminal.
#pragma once

#include <map>
#include <memory>

#include "base/json.h"
#include "model/group_report.h"

struct libscols_table;
struct libscols_line;

namespace rdmacg::cli {

void print_line(std::string_view line, std::FILE* stream = stdout);
void print_json(const Json& json, std::FILE* stream = stdout);
void print_json_line(const Json& json, std::FILE* stream = stdout);

// An error or a warning, on stderr.
void complain(std::string_view message);
// What --json prints for a failure: `others`, with "ok" and "error".
Json error_json(std::string_view message, Json others = Json::object());

class Table {
 public:
  enum class Style { text, number, tree };
  struct Column {
    const char* title;
    Style style = Style::text;
  };
  // A cell has one or more lines.
  using Cell = std::vector<std::string>;

  explicit Table(const std::vector<Column>& columns);

  libscols_line* add(const std::vector<Cell>& cells, libscols_line* parent = nullptr);
  libscols_line* add_plain(const std::vector<std::string>& cells);
  void print() const;

 private:
  std::unique_ptr<libscols_table, void (*)(libscols_table*)> table_;
  std::vector<std::pair<libscols_line*, std::vector<Cell>>> rows_;
  std::map<std::size_t, std::size_t> number_widths_;  // by column
};

// A count or a size, or "-" for none.
std::string amount_text(Resource resource, std::optional<Count> amount);

// "rxe0: qp 4 of 4 (1 refused), mr 12" for each device that the group has used.
std::vector<std::string> peak_lines(const model::GroupReport& group);

std::string user_name(uid_t uid);

// "2026-03-01 13:00:00", in the local zone.
std::string local_time(WallTime time);

}  // namespace rdmacg::cli
