// Follows the lines of one file or node, to tell whether they were whole.
#pragma once

#include "cli/records/merger.h"

namespace rdmacg::cli {

class ExportChecker {
 public:
  // A `host` is the node that was asked.
  void read(std::string_view line, Merger& merger, std::string_view host = "");

  // Empty if it was whole.
  [[nodiscard]] std::string problem() const;

 private:
  void count(const LineRead& line);

  std::size_t lines_ = 0;
  std::size_t whole_records_ = 0;
  std::size_t damaged_ = 0;
  std::size_t first_damaged_ = 0;
  std::string first_damage_;
  long open_exports_ = 0;
  bool is_at_end_ = false;
  std::string refusal_;
};

}  // namespace rdmacg::cli
