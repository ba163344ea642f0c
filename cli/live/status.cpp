#include "cli/live/status.h"

#include <set>

#include "cli/common/client.h"
#include "cli/common/device_text.h"
#include "cli/common/groups.h"
#include "cli/common/layout.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/common/table.h"
#include "cli/live/main_groups.h"
#include "cli/records/relay.h"
#include "host/cgroups.h"

namespace rdmacg::cli {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 4> kMarks{{
    {"+", "A limit with + is a guarantee. Above it, a job draws on the common pool."},
    {"(", "A limit in ( ) is an ancestor's."},
    {"[", "A limit in [ ] is the kernel's rdma.max."},
    {"?", "A limit with ? is only observed, and refusals with ? did not happen."},
}};

std::string limit_text(Resource resource, const model::Usage& usage) {
  std::vector<std::string> parts;
  if (usage.limit) parts.push_back(amount_text(resource, usage.limit));
  if (usage.kernel_limit && usage.kernel_limit != usage.limit)
    parts.push_back(fmt::format("[{}]", *usage.kernel_limit));
  if (usage.effective_limit != tighter(usage.limit, usage.kernel_limit))
    parts.push_back(fmt::format("({})", amount_text(resource, usage.effective_limit)));
  if (usage.guarantee) parts.push_back(amount_text(resource, usage.guarantee) + "+");
  if (usage.observed_limit) parts.push_back(amount_text(resource, usage.observed_limit) + "?");
  return parts.empty() ? "-" : join(parts, " ");
}

std::string refused_text(const model::Usage& usage) {
  return std::to_string(usage.refused) + (usage.would_refuse == 0 ? "" : fmt::format(" {}?", usage.would_refuse));
}

bool is_selected(const model::GroupReport& group, const Filter& filter) {
  // A cgroup that only holds others counts other users' objects too.
  const bool is_shared = group.overlaps && group.job.empty() && group.preset.empty();
  return (!filter.uid || (group.uid == filter.uid && !is_shared)) && (!filter.since || group.started >= filter.since);
}

struct Rows {
  std::vector<Table::Row> shown;  // without the cgroup's name
  Count zeros = 0;                // left out
};

// A cgroup that only holds others gets its total, and not every kind again.
Rows rows_of(const model::GroupReport& group, const Filter& filter, bool shows_all, bool is_detailed, bool is_target) {
  Rows rows;
  each_usage(group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
    if (!filter.takes_device(device)) return;
    const Count objects = group.devices.at(device)[Resource::hca_object].value_or(model::Usage()).current;
    const bool is_refused = usage.refused != 0 || usage.would_refuse != 0;
    const bool is_sum = resource == Resource::hca_object || (resource == Resource::hca_handle && objects != 0);
    const bool tells_more = is_detailed ? !is_sum || is_refused || shows_all : resource == Resource::hca_object;
    if (!usage.has_own_limit() && !(tells_more && (usage.peak != 0 || is_refused))) return;
    if (usage.current == 0 && !is_refused && !shows_all && !is_target) return void(++rows.zeros);
    rows.shown.push_back({"", device, key_of(resource), amount_text(resource, usage.current),
                          limit_text(resource, usage), amount_text(resource, usage.peak), refused_text(usage)});
  });
  return rows;
}

// A pod's cgroup has only its UID.
std::string tree_name(const model::GroupReport& group, std::size_t depth) {
  const bool is_job = group.kind == model::GroupKind::job;
  if (is_job && group.job.is_pod()) return group.job.title();
  return (depth == 0 ? group.path : group.path.substr(group.path.rfind('/') + 1)) +
         (is_job && !group.job.alias.empty() ? " (" + group.job.alias + ")" : "");
}

void print_tree(const std::vector<model::GroupReport>& groups, const Filter& filter, bool shows_all) {
  using enum Table::Style;
  Table table({{"CGROUP", name},
               {"DEVICE"},
               {"RESOURCE"},
               {"USE", number},
               {"LIMIT", number},
               {"PEAK", number},
               {"REFUSED", number}});
  const MainGroups main_groups(groups);
  std::map<std::string, std::size_t, std::less<>> depths;  // of those that are shown
  std::set<std::string_view> listed;
  Count zeros = 0;
  std::string figures;
  for (const model::GroupReport& group : groups) {
    const std::string& path = group.path;
    const bool is_target = filter.has_target() && !listed.contains(host::parent_path(path));
    listed.insert(path);
    const bool is_detailed = main_groups.contains(path) || (is_target && !group.job.empty());
    // The steps of a job, and the cgroups inside a container, are part of it.
    if (!is_selected(group, filter) || (!is_detailed && !is_target && !shows_all && main_groups.is_part(group)))
      continue;
    Rows rows = rows_of(group, filter, shows_all, is_detailed, is_target);
    zeros += rows.zeros;
    if (rows.shown.empty() && !is_target && !shows_all) continue;
    if (rows.shown.empty()) rows.shown.push_back({""});
    const auto parent = path == "/" ? depths.end() : depths.find(host::parent_path(path));
    const std::size_t depth = depths[path] = parent == depths.end() ? 0 : parent->second + 1;
    rows.shown[0][0] = std::string(depth, ' ') + tree_name(group, depth);
    for (Table::Row& row : rows.shown) {
      if (row.size() > 1) figures += row[4] + row[6];
      table.add(std::move(row));
    }
  }
  if (depths.empty()) {
    print_line(
        fmt::format("No cgroup {}holds anything now.", filter.parameters().empty() ? "" : "that was asked for "));
  } else {
    table.print();
  }
  for (const auto& [mark, meaning] : kMarks) {
    if (contains(figures, mark)) print_line(meaning);
  }
  if (zeros != 0)
    print_line(fmt::format("Left out: {} with no use and no refusal; --all shows every row.", counted(zeros, "row")));
}

}  // namespace

Json status_json(const Filter& filter) {
  Json reply = call("Status", filter.target_parameters());
  if (!filter.uid && !filter.since && !filter.device) return reply;
  std::erase_if(reply.at("cgroups").get_ref<Json::array_t&>(),
                [&](const Json& group) { return !is_selected(model::parse_group(to_text(group)), filter); });
  std::erase_if(reply.at("devices").get_ref<Json::array_t&>(),
                [&](const Json& device) { return !filter.takes_device(text_field(device, "name")); });
  for (Json& group : reply.at("cgroups")) {
    std::erase_if(group.at("devices").get_ref<Json::object_t&>(),
                  [&](const auto& entry) { return !filter.takes_device(entry.first); });
  }
  return reply;
}

int status(CommandLine& line) {
  Filter filter;
  bool shows_peaks = false;
  bool shows_all = false;
  add_target(line, filter);
  add_filters(line, filter);
  add_wide(line);
  Sources sources;
  add_nodes(line, sources);
  line.flag("--peaks", shows_peaks, "Only a line of peaks for each device");
  line.flag("-a,--all", shows_all, "Also rows of zeros, sums, and the steps of jobs");
  line.parse({"rdmactl status", "rdmactl status /user.slice --json", "rdmactl status --job 1234 --peaks"});
  if (sources.nodes) return relay(line, sources, Relayed::question);
  if (line.wants_json()) {
    print_json(status_json(filter));
    return 0;
  }

  auto [groups, node] = live_groups(filter);
  if (shows_peaks && !groups.empty()) {
    filter.drop_other_devices(groups.front());
    print_peaks(groups.front(), stdout);
    return 0;
  }
  // Scripts log this output, and a job's cgroup can go while they ask.
  if (shows_peaks && (filter.job || filter.cgroup)) return 0;
  const auto is_asked_for = [&](const std::string& device) { return filter.takes_device(device); };
  if (filter.device && std::ranges::none_of(device_names(), is_asked_for))
    throw Error("no device matches " + *filter.device);
  if (node.is_disabled) print_line("Limits are disabled: nothing is refused until rdmactl enable.");
  if (groups.empty()) {
    print_folded("", fmt::format("No cgroup has a limit or has used RDMA.{}",
                                 node.meter.meters_every_process ? "" : " To meter a program: rdmactl run -- COMMAND"));
    return 0;
  }
  print_tree(groups, filter, shows_all);
  if (!node.meter.is_enforcing) complain("this kernel takes no gate, so limits bind only processes with the shim");
  if (const std::string problem = node.meter.meters_every_process ? "" : describe_daemon().meter_problem;
      !problem.empty())
    complain("these figures and limits cover only processes with the shim; the kernel meter is not running: " +
             problem);
  return 0;
}

}  // namespace rdmacg::cli
