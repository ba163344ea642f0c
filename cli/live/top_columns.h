// The columns of top.
#pragma once

#include "cli/live/overview.h"

namespace rdmacg::cli {

struct TopColumn {
  const char* title;
  int width;   // at 80 columns
  int growth;  // its part of what a wider screen adds, in eighths
  std::string (*text)(const OverviewRow&);
  double (*rank)(const OverviewRow&);  // null sorts by the text
};

using TopColumns = std::array<TopColumn, 10>;
inline constexpr std::size_t kByTable = 8;

// Under a guarantee, GUAR and ROOM take the places of the limit, for which ROOM allows.
TopColumns top_columns(bool has_guarantee);

// The titles, if `row` is null.
std::string row_text(const TopColumns& columns, const OverviewRow* row, int width);

// A negative width aligns left.
std::string fit(std::string_view text, int width);

}  // namespace rdmacg::cli
