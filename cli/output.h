// What commands share in showing results. Everything here makes its text safe for a terminal.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/json.h"
#include "protocol/resource.h"

struct libscols_table;
struct libscols_line;

namespace rdmacg::cli {

void print_line(std::string_view line, std::FILE* stream = stdout);
void print_json(const Json& json, std::FILE* stream = stdout);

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

// Visits the figures of a status or history entry, in the order of devices and resources.
void each_usage(const Json& entry,
                const std::function<void(const std::string& device, Resource, const Json& figures)>& visit);

// A count or a size, or "-" for null.
std::string amount_text(Resource resource, const Json& amount);

// "rxe0: qp 4 of 4 (1 refused), mr 12" for each device that the entry has used.
std::vector<std::string> peak_lines(const Json& entry);

// The entries of a status reply that stand for someone: jobs, cgroups with a limit, and cgroups
// outside jobs that have none listed below them.
std::vector<const Json*> principals(const Json& cgroups);

// Whether the entry is a job's own cgroup, and not one of its steps.
bool is_job(const Json& entry);

std::string user_name(const Json& uid);

// "2026-03-01 13:00:00", in the local zone.
std::string local_time(const std::string& utc);

}  // namespace rdmacg::cli
