#include "cli/live/overview.h"

#include "cli/common/client.h"
#include "cli/common/device_text.h"
#include "cli/common/groups.h"
#include "cli/common/output.h"
#include "cli/live/main_groups.h"
#include "host/cgroups.h"

namespace rdmacg::cli {
namespace {

// A job with this much of a table matters to its neighbours, however near it is to a limit of its own.
constexpr double kLargeShare = 0.1;

double share_of(Count use, std::optional<Count> whole) {
  return !whole ? -1 : *whole == 0 ? 1 : static_cast<double>(use) / static_cast<double>(*whole);
}

// A container goes by the start of its id, as its engine shows it.
std::string row_name(const model::GroupReport& group) {
  if (group.kind == model::GroupKind::job) return group.job.shown();
  std::string name = group.path == "/" ? "/" : group.path.substr(group.path.rfind('/') + 1);
  for (const std::string_view piece :
       group.preset == "@container" ? split(name, "-.:") : std::vector<std::string_view>()) {
    if (piece.size() == 64) return std::string(piece.substr(0, 12));
  }
  return group.preset.empty() && group.path.size() <= 12 ? group.path : name;
}

// Jobs and containers whole, and of any other cgroup what its own processes hold.
std::vector<model::GroupReport> units_of(std::vector<model::GroupReport> groups) {
  const MainGroups main_groups(groups);
  std::map<std::string, model::GroupReport*, std::less<>> others;
  std::vector<const model::GroupReport*> units;
  for (model::GroupReport& group : groups) {
    if (group.kind == model::GroupKind::run || (main_groups.is_part(group) && &group != &groups.front())) continue;
    const auto parent = group.path == "/" ? others.end() : others.find(host::parent_path(group.path));
    if (parent != others.end()) {
      each_usage(group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
        std::optional<model::Usage>& sum = parent->second->devices[device][resource];
        if (!sum) return;
        sum->current -= std::min(sum->current, usage.current);
        sum->refused = 0;  // it includes cgroups that have ended
      });
    }
    if (group.job.empty() && group.preset != "@container") others[group.path] = &group;
    if (!group.overlaps || !group.job.empty()) units.push_back(&group);
  }
  std::vector<model::GroupReport> result;
  result.reserve(units.size());
  for (const model::GroupReport* unit : units) result.push_back(*unit);
  return result;
}

std::optional<OverviewRow> row_of(model::GroupReport group, const std::vector<model::DeviceUse>& devices) {
  OverviewRow row{.name = row_name(group)};
  std::optional<std::tuple<double, double, bool, Count>> best;
  each_usage(group, [&](const std::string& name, Resource resource, const model::Usage& usage) {
    if (usage.current == 0 && usage.refused == 0) return;
    const auto device = std::ranges::find(devices, name, &model::DeviceUse::name);
    const TightestResource each{
        name,
        resource,
        usage.current,
        usage.effective_limit,
        share_of(usage.current, usage.effective_limit),
        share_of(usage.current, device == devices.end() ? std::nullopt : device->tables[resource].size()),
        usage.guarantee,
        usage.room};
    row.largest_share = std::max(row.largest_share, each.of_table);
    row.refused += usage.refused;
    const std::tuple rank(each.of_table >= kLargeShare ? each.of_table : 0, std::max(each.of_limit, each.of_table),
                          is_kind(resource), usage.current);
    if (best && rank <= *best) return;
    best = rank;
    row.tightest = each;
  });
  row.group = std::move(group);
  return best ? std::optional(std::move(row)) : std::nullopt;
}

// Limits and parts are a job's own, so a sum has none.
std::vector<OverviewRow> rows_by_user(const std::vector<OverviewRow>& rows,
                                      const std::vector<model::DeviceUse>& devices) {
  std::map<std::string, std::vector<const OverviewRow*>> by_user;
  for (const OverviewRow& row : rows) by_user[owner_of(row.group)].push_back(&row);
  std::vector<OverviewRow> sums;
  for (const auto& [user, own] : by_user) {
    model::GroupReport sum{.path = "/" + user};
    std::vector<std::string> names;
    for (const OverviewRow* row : own) {
      names.push_back(row->name);
      each_usage(row->group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
        std::optional<model::Usage>& total = sum.devices[device][resource];
        total = model::Usage{.current = total.value_or(model::Usage()).current + usage.current,
                             .refused = total.value_or(model::Usage()).refused + usage.refused};
      });
    }
    sum.labels = {{"user", user}, {"name", join(names, ",")}};
    if (std::optional<OverviewRow> row = row_of(std::move(sum), devices))
      sums.emplace_back(std::move(*row)).name = counted(own.size(), "job");
  }
  return sums;
}

}  // namespace

Overview read_overview(const Filter& filter, bool is_by_user) {
  LiveGroups live = live_groups(filter);
  Overview overview{device_uses(call("ListDevices"), filter), {}, live.node};
  std::ranges::stable_sort(overview.devices, std::greater(), [](const model::DeviceUse& device) {
    return fullness(device.tables[fullest_table(device)]);
  });
  for (model::GroupReport& group : units_of(std::move(live.groups))) {
    if (filter.uid && group.uid != filter.uid) continue;
    filter.drop_other_devices(group);
    if (auto row = row_of(std::move(group), overview.devices)) overview.rows.push_back(std::move(*row));
  }
  if (is_by_user) overview.rows = rows_by_user(overview.rows, overview.devices);
  std::ranges::stable_sort(overview.rows, std::greater(), [](const OverviewRow& row) {
    return std::tuple(row.largest_share, row.tightest.of_limit, row.tightest.use);
  });
  return overview;
}

}  // namespace rdmacg::cli
