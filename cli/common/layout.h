// Fits text to the terminal. Everything here makes its text safe for one.
#pragma once

#include <clocale>

#include "cli/common/command_line.h"

namespace rdmacg::cli {

// While it lasts, this thread's libraries take text for UTF-8.
class InUtf8 {
 public:
  InUtf8() {
    static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    before_ = uselocale(kUtf8);
  }
  InUtf8(const InUtf8&) = delete;
  InUtf8& operator=(const InUtf8&) = delete;
  ~InUtf8() { uselocale(before_); }

 private:
  locale_t before_;
};

// The terminal's, or $COLUMNS, or 80.
std::size_t line_width();
// With --wide, nothing is folded or cut.
void add_wide(CommandLine& line);

// The columns that printable text takes.
std::size_t width_of(std::string_view text);

// Printable, and cut in the middle if it does not fit. A container's id is the first to be shortened.
std::string shortened(std::string_view text, std::size_t room);

// Lines that fit, broken between words. The first starts with `first`, and the others with `indent` spaces.
std::vector<std::string> folded(std::string_view first, std::string_view text, std::size_t indent,
                                std::size_t room = line_width());

}  // namespace rdmacg::cli
