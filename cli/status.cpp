// status, ps, and the lists that shell completion asks for.
#include <set>

#include "base/text.h"
#include "cli/client.h"
#include "cli/groups.h"
#include "cli/output.h"
#include "host/cgroups.h"
#include "host/devices.h"
#include "model/node_report.h"

namespace rdmacg::cli {
namespace {

using Style = Table::Style;

// An ancestor's tighter limit is in parentheses, an rdma.max in brackets, and one that only observes has a question
// mark.
std::string limit_text(Resource resource, const model::Usage& usage) {
  std::vector<std::string> parts;
  if (usage.limit) parts.push_back(amount_text(resource, usage.limit));
  if (usage.kernel_limit && usage.kernel_limit != usage.limit)
    parts.push_back(fmt::format("[{}]", *usage.kernel_limit));
  if (usage.effective_limit != tighter(usage.limit, usage.kernel_limit))
    parts.push_back(fmt::format("({})", amount_text(resource, usage.effective_limit)));
  if (usage.observed_limit) parts.push_back(amount_text(resource, usage.observed_limit) + "?");
  return parts.empty() ? "-" : join(parts, " ");
}

std::string refused_text(const model::Usage& usage) {
  return std::to_string(usage.refused) + (usage.would_refuse == 0 ? "" : fmt::format(" {}?", usage.would_refuse));
}

bool is_selected(const model::GroupReport& group, const Arguments& arguments) {
  // A cgroup that only holds others counts other users' objects too.
  const bool is_shared = group.overlaps && group.job.empty() && group.preset.empty();
  return (!arguments.user || (group.uid == arguments.user && !is_shared)) &&
         (!arguments.since || group.started >= arguments.since);
}

bool is_selected(const std::string& device, const Arguments& arguments) {
  return glob_matches(arguments.device.value_or("*"), device);
}

struct Rows {
  std::vector<Table::Cell> cells{7};
  Count zeros = 0;  // left out
};

// A cgroup that only holds others gets its total, and not every kind again.
Rows rows_of(const model::GroupReport& group, const Arguments& arguments, bool is_detailed, bool is_target) {
  Rows rows;
  each_usage(group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
    if (!is_selected(device, arguments)) return;
    const Count objects = group.devices.at(device)[Resource::hca_object].value_or(model::Usage()).current;
    const bool is_refused = usage.refused != 0 || usage.would_refuse != 0;
    const bool is_sum = resource == Resource::hca_object || (resource == Resource::hca_handle && objects != 0);
    const bool tells_more = is_detailed ? !is_sum || is_refused || arguments.all : resource == Resource::hca_object;
    if (!usage.has_own_limit() && !(tells_more && (usage.peak != 0 || is_refused))) return;
    if (usage.current == 0 && !is_refused && !arguments.all && !is_target) return void(++rows.zeros);
    const std::array row{device,
                         std::string(key_of(resource)),
                         amount_text(resource, usage.current),
                         limit_text(resource, usage),
                         amount_text(resource, usage.peak),
                         refused_text(usage)};
    for (std::size_t column = 0; column < row.size(); ++column) rows.cells[column + 1].push_back(row.at(column));
  });
  return rows;
}

void print_tree(const std::vector<model::GroupReport>& groups, const Arguments& arguments) {
  Table table({{"CGROUP", Style::name},
               {"DEVICE"},
               {"RESOURCE"},
               {"USE", Style::number},
               {"LIMIT", Style::number},
               {"PEAK", Style::number},
               {"REFUSED", Style::number}});
  const Principals principals(groups);
  std::map<std::string, std::size_t, std::less<>> depths;  // of those that are shown
  std::set<std::string_view> listed;
  Count zeros = 0;
  for (const model::GroupReport& group : groups) {
    const std::string& path = group.path;
    const bool is_top = !listed.contains(host::parent_path(path));
    listed.insert(path);
    const bool is_target = is_top && !target_name(arguments).empty();
    const bool is_detailed = principals.contains(path) || (is_target && !group.job.empty());
    // The steps of a job, and the cgroups inside a container, are part of it.
    if (!is_selected(group, arguments) || (!is_detailed && !is_target && !arguments.all && principals.is_part(group)))
      continue;
    Rows rows = rows_of(group, arguments, is_detailed, is_target);
    zeros += rows.zeros;
    if (rows.cells[1].empty() && !is_target && !arguments.all) continue;
    const auto parent = path == "/" ? depths.end() : depths.find(host::parent_path(path));
    const std::size_t depth = depths[path] = parent == depths.end() ? 0 : parent->second + 1;
    const bool has_alias = group.kind == model::GroupKind::job && !group.job.alias.empty();
    rows.cells[0] = {std::string(depth, ' ') + (depth == 0 ? path : path.substr(path.rfind('/') + 1)) +
                     (has_alias ? " (" + group.job.alias + ")" : "")};
    table.add(std::move(rows.cells));
  }
  depths.empty() ? print_line(filter_parameters(arguments).empty() ? "No cgroup holds anything now."
                                                                   : "No cgroup that was asked for holds anything now.")
                 : table.print();
  if (zeros != 0)
    print_line(fmt::format("Left out: {} with no use and no refusal; --all shows every row.", counted(zeros, "row")));
}

Json status_json(const Arguments& arguments) {
  Json reply = call("Status", target_parameters(arguments));
  if (!arguments.user && !arguments.since && !arguments.device) return reply;
  std::erase_if(reply.at("cgroups").get_ref<Json::array_t&>(),
                [&](const Json& group) { return !is_selected(group.get<model::GroupReport>(), arguments); });
  std::erase_if(reply.at("devices").get_ref<Json::array_t&>(),
                [&](const Json& device) { return !is_selected(text_field(device, "name"), arguments); });
  for (Json& group : reply.at("cgroups")) {
    std::erase_if(group.at("devices").get_ref<Json::object_t&>(),
                  [&](const auto& entry) { return !is_selected(entry.first, arguments); });
  }
  return reply;
}

}  // namespace

int status(const Arguments& arguments) {
  if (arguments.json) {
    print_json(status_json(arguments));
    return 0;
  }
  const auto [groups, node] = live_groups(arguments);
  if (arguments.peaks && !groups.empty()) {
    for (const std::string& line : peak_lines(groups.front())) print_line("rdmacg: peaks on " + line);
    return 0;
  }
  const auto is_asked_for = [&](const std::string& device) { return is_selected(device, arguments); };
  if (arguments.device && std::ranges::none_of(host::device_names(), is_asked_for))
    throw Failure("no device matches " + *arguments.device);
  if (node.is_disabled) print_line("Limits are disabled: nothing is refused until rdmactl enable.");
  if (groups.empty()) {
    print_folded("", fmt::format("No cgroup has a limit or has used RDMA.{}",
                                 node.has_kernel_meter ? "" : " To meter a program: rdmactl run -- COMMAND"));
    return 0;
  }
  print_tree(groups, arguments);
  if (const std::string absence = node.has_kernel_meter ? "" : text_field(call("Describe"), "meter_problem");
      !absence.empty()) {
    complain("these figures and limits cover only processes with the shim; the kernel meter is not running: " +
             absence);
  }
  return 0;
}

int ps(const Arguments& arguments) {
  const Json reply = call("ListProcesses", target_parameters(arguments));
  if (arguments.json) {
    print_json(reply);
    return 0;
  }
  Table table({{"PID", Style::number}, {"USER"}, {"COMMAND"}, {"JOB"}, {"DEVICE"}, {"HOLDS"}, {"CGROUP"}});
  const auto processes = reply.at("processes").get<std::vector<model::ProcessReport>>();
  for (const model::ProcessReport& process : processes) {
    for (const auto& [device, held] : process.devices) {
      std::vector<std::string> counts;
      for (const Resource resource : kResources) {
        if (held[resource] != 0 && resource != Resource::hca_object)
          counts.push_back(fmt::format("{}={}", key_of(resource), amount_text(resource, held[resource])));
      }
      if (counts.empty()) continue;
      table.add_plain({std::to_string(process.pid), user_name(process.uid), process.command,
                       process.job.empty() ? "-" : process.job.shown(), device, join(counts, " "), process.cgroup});
    }
  }
  processes.empty() ? print_line("No metered process has an RDMA device open.") : table.print();
  return 0;
}

int complete(const Arguments& arguments) {
  const std::string& what = arguments.words.front();
  std::set<std::string> words;
  if (what == "resources") {
    for (const Resource resource : kResources) words.insert(key_of(resource));
  } else if (what == "devices") {
    words = host::device_names();
  } else {
    each_live_group({}, [&](const model::GroupReport& group) {
      if (group.kind != model::GroupKind::run) words.insert(what == "jobs" ? group.job.label() : group.path);
      if (what == "jobs") words.insert(group.job.alias);
    });
  }
  for (const std::string& word : words) {
    if (!word.empty()) print_line(word);
  }
  return 0;
}

}  // namespace rdmacg::cli
