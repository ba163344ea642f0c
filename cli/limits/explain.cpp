// explain: every limit that binds a cgroup, and where each comes from.
#include "base/text.h"
#include "cli/common/client.h"
#include "cli/common/device_text.h"
#include "cli/common/filter.h"
#include "cli/common/groups.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/common/table.h"
#include "cli/limits/limit_change.h"

namespace rdmacg::cli {
namespace {

using Lines = std::vector<std::string>;

// One line for each thing to know.
Lines origin_lines(const BindingLimit& limit, const std::string& target) {
  std::string first = limit.origin == "rdma.max"  ? "rdma.max, not rdmacg's"
                      : limit.origin == "request" ? "request: " + limit.source
                                                  : limit.source;
  if (!limit.written.empty()) first += fmt::format(" ({})", limit.written);
  Lines lines{first};
  if (limit.kind == LimitKind::reserve) lines.emplace_back("all processes together stop here");
  if (limit.due > limit.value)
    lines.push_back(fmt::format("it grows to {} as others end", amount_text(limit.resource, limit.due)));
  if (limit.kind == LimitKind::guarantee && !limit.room) lines.emplace_back("it refuses nothing");
  if (limit.kind != LimitKind::reserve && limit.cgroup != target) lines.push_back("on " + limit.cgroup);
  return lines;
}

// The least binds first, if the job goes on as it has so far. With no use to go by, that is the smallest.
std::tuple<bool, double, Count> slack_of(const BindingLimit& limit) {
  const Count room = limit.room.value_or(kMaxCount);
  const double whole = static_cast<double>(room) + static_cast<double>(limit.held);
  return {!limit.room, limit.held == 0 ? 1 : static_cast<double>(room) / whole, room};
}

void print_first_to_bind(const BindingLimit& limit, const Lines& devices) {
  const std::string value = amount_text(limit.resource, limit.value);
  print_folded(
      "",
      fmt::format("First to bind: {} on {}, with room for {} more under {}.", key_of(limit.resource), devices.front(),
                  amount_text(limit.resource, limit.room),
                  limit.kind == LimitKind::guarantee ? fmt::format("a guarantee of {} and the common pool", value)
                  : limit.kind == LimitKind::reserve ? fmt::format("the {} that the reserve leaves", value)
                                                     : fmt::format("a {} of {}", name_of(limit.kind), value)),
      2);
}

bool has_guarantee(const Json& group) {
  return std::ranges::count(limits_of(group), LimitKind::guarantee, &BindingLimit::kind) != 0;
}

void print_limits(const Json& group, bool shows_all) {
  constexpr std::size_t kLinesOfTable = 12;
  // Devices mostly have the same limits, and those that the job has not used are then one row.
  std::vector<std::pair<BindingLimit, Lines>> rows;
  for (BindingLimit& limit : limits_of(group)) {
    const std::string device = std::exchange(limit.device, "");
    const auto same = std::ranges::find(rows, limit, &std::pair<BindingLimit, Lines>::first);
    (same != rows.end() ? *same : rows.emplace_back(limit, Lines())).second.push_back(device);
  }
  if (rows.empty()) return print_line("No limit binds it.");
  std::ranges::stable_sort(rows, {}, [](const auto& row) { return slack_of(row.first); });
  if (rows.front().first.room) print_first_to_bind(rows.front().first, rows.front().second);
  using enum Table::Style;
  Table table({{"DEVICE"}, {"RESOURCE"}, {"KIND"}, {"VALUE", number}, {"HELD", number}, {"ROOM", number}, {"FROM"}});
  std::size_t height = 0;
  std::size_t shown = 0;
  for (auto& [limit, devices] : rows) {
    const Lines origin = origin_lines(limit, group.at("cgroup"));
    if (!shows_all && devices.size() > 1) devices = {fmt::format("{} +{}", devices.front(), devices.size() - 1)};
    height += std::max(origin.size(), devices.size());
    if (!shows_all && height > kLinesOfTable) break;
    ++shown;
    table.add_tall({devices,
                    {key_of(limit.resource)},
                    {shown_kind(limit.kind)},
                    {amount_text(limit.resource, limit.value)},
                    {amount_text(limit.resource, limit.held)},
                    {amount_text(limit.resource, limit.room)},
                    origin});
  }
  table.print();
  if (has_guarantee(group)) print_line("A guarantee's ROOM includes what the common pool has left.");
  if (shown < rows.size())
    print_line(fmt::format("Left out: {}; --all shows every one.", counted(rows.size() - shown, "looser limit")));
}

void print_explanation(const Json& group, bool shows_all) {
  const model::JobName job = model::job_fields(group);
  const auto labels = group.at("labels").get<model::Labels>();
  print_line((job.empty() ? "" : job.title() + " in ") + text_field(group, "cgroup"));
  print_folded("Labels: ", labels.empty() ? "none" : labels_text(labels), 2);
  if (!group.at("request").is_null()) print_line("Request: " + text_field(group, "request"));
  print_limits(group, shows_all);
  for (const Json& set : group.at("set")) {
    print_folded("",
                 fmt::format("rdmactl set gave {} {}{}.",
                             set.at("cgroup") == group.at("cgroup") ? "it" : text_field(set, "cgroup"),
                             join(set.at("limits").get<std::vector<std::string>>(), " "),
                             set.at("device") == "*" ? "" : " on " + text_field(set, "device")),
                 2);
  }
  if (const auto devices = group.at("may_use_reserve").get<std::vector<std::string>>(); !devices.empty()) {
    print_line(fmt::format("It may use the reserve of {}.", join(devices, ", ")));
  }
  if (const auto streak = optional_field<Count>(group, "terminate_after")) {
    print_line(fmt::format("A process is ended after {} in a row.", counted(*streak, "refusal")));
  }
  for (const Json& rule : group.at("unmatched")) {
    const std::string wanted = join(rule.at("wanted").get<std::vector<std::string>>(), " or ");
    print_line(fmt::format("The rule at {} does not apply: it wants {} to be {}.", text_field(rule, "source"),
                           text_field(rule, "label"), wanted.empty() ? "something else" : wanted));
  }
}

// Of the fullest pool that it draws on.
void print_pool_holders(const Json& group) {
  if (!has_guarantee(group)) return;
  std::pair<double, std::string> fullest;
  for (const model::DeviceUse& device : device_uses()) {
    if (const auto table = fullest_pool(device))
      fullest = std::max(fullest, {pool_fullness(device.tables[*table]), pool_text(device, *table)});
  }
  if (fullest.first > 0) print_folded("", fullest.second + ".", 2);
}

}  // namespace

int explain_limits(CommandLine& line) {
  Filter target;
  add_target(line, target);
  bool shows_all = false;
  line.flag("-a,--all", shows_all, "Every limit, and not only the tightest");
  line.parse({"rdmactl explain --job 1234"});
  if (!target.has_target()) throw UsageError("name a cgroup, or give --job or --pod");
  const Json reply = call("Explain", target.target_parameters());
  if (line.wants_json()) {
    print_json(reply);
    return 0;
  }
  for (const Json& group : reply.at("cgroups")) {
    if (&group != &reply.at("cgroups").front()) print_line("");
    print_explanation(group, shows_all);
  }
  if (!reply.at("cgroups").empty()) print_pool_holders(reply.at("cgroups").front());
  if (reply.at("disabled") == true) warn_of_disabled_limits();
  return 0;
}

}  // namespace rdmacg::cli
