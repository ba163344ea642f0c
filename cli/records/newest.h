// --last, for the lists that show only their newest entries.
#pragma once

#include "cli/common/command_line.h"
#include "cli/common/output.h"

namespace rdmacg::cli {

struct Newest {
  unsigned count = 100;
  bool is_cut = false;  // there were more

  void add_option(CommandLine& line) { line.number("-n,--last", count, {}, "How many of the newest to show"); }

  // One more than is shown tells whether there were more.
  [[nodiscard]] std::size_t to_read() const { return std::size_t{count} + 1; }

  // The list comes oldest first.
  template <typename Entry>
  void cut(std::vector<Entry>& list) {
    if (list.size() <= count) return;
    list.erase(list.begin(), list.end() - count);
    is_cut = true;
  }

  void say_if_cut() const {
    if (is_cut && count != 0) print_line("These are the newest " + std::to_string(count) + "; --last N shows more.");
  }
};

}  // namespace rdmacg::cli
