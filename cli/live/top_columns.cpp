#include "cli/live/top_columns.h"

#include "cli/common/device_text.h"
#include "cli/common/groups.h"
#include "cli/common/layout.h"
#include "cli/common/output.h"

namespace rdmacg::cli {
namespace {

template <std::optional<Count> TightestResource::*Figure>
constexpr TopColumn column_of(const char* title) {
  return {title, 6, 0,
          [](const OverviewRow& row) {
            const std::optional<Count> figure = row.tightest.*Figure;
            return figure ? compact_amount(row.tightest.resource, *figure) : "-";
          },
          [](const OverviewRow& row) { return static_cast<double>((row.tightest.*Figure).value_or(0)); }};
}

constexpr TopColumns kColumns{{
    {"JOB", -12, 4, [](const OverviewRow& row) { return row.name; }, nullptr},
    {"USER", -8, 1, [](const OverviewRow& row) { return owner_of(row.group); }, nullptr},
    {"NAME", -10, 2, [](const OverviewRow& row) { return model::label_of(row.group.labels, "name"); }, nullptr},
    {"DEVICE", -7, 1, [](const OverviewRow& row) { return row.tightest.device; }, nullptr},
    {"TIGHTEST", -10, 0, [](const OverviewRow& row) { return std::string(key_of(row.tightest.resource)); }, nullptr},
    // Bytes would always outrank objects.
    {"USE", 6, 0, [](const OverviewRow& row) { return compact_amount(row.tightest.resource, row.tightest.use); },
     [](const OverviewRow& row) {
       return static_cast<double>(row.tightest.use) / (row.tightest.resource == Resource::mr_mem ? 1e12 : 1);
     }},
    column_of<&TightestResource::limit>("LIMIT"),
    {"%LIM", 4, 0, [](const OverviewRow& row) { return percent_text(std::min(row.tightest.of_limit, 9.99)); },
     [](const OverviewRow& row) { return row.tightest.of_limit; }},
    {"%DEV", 4, 0, [](const OverviewRow& row) { return percent_text(std::min(row.tightest.of_table, 9.99)); },
     [](const OverviewRow& row) { return row.largest_share; }},
    {"REF", 4, 0, [](const OverviewRow& row) { return row.refused > 999 ? "999+" : std::to_string(row.refused); },
     [](const OverviewRow& row) { return static_cast<double>(row.refused); }},
}};

}  // namespace

TopColumns top_columns(bool has_guarantee) {
  TopColumns columns = kColumns;
  if (!has_guarantee) return columns;
  columns[2].width += 2;
  columns[6] = column_of<&TightestResource::guarantee>("GUAR");
  columns[7] = column_of<&TightestResource::room>("ROOM");
  return columns;
}

std::string fit(std::string_view text, int width) {
  const auto room = static_cast<std::size_t>(std::abs(width));
  const std::string kept = shortened(text, room);
  const std::string padding(room - std::min(room, width_of(kept)), ' ');
  return width < 0 ? kept + padding : padding + kept;
}

std::string row_text(const TopColumns& columns, const OverviewRow* row, int width) {
  std::vector<std::string> cells;
  cells.reserve(columns.size());
  for (const TopColumn& column : columns) {
    cells.push_back(fit(row == nullptr ? column.title : column.text(*row),
                        column.width - std::clamp(width - 80, 0, 160) * column.growth / 8));
  }
  // NAMESPACE/NAME says what the first three columns would, and needs their room.
  if (row != nullptr && row->group.job.is_pod()) {
    cells[2] = fit(row->name, -static_cast<int>(width_of(join({cells.begin(), cells.begin() + 3}, " "))));
    cells.erase(cells.begin(), cells.begin() + 2);
  }
  return join(cells, " ");
}

}  // namespace rdmacg::cli
