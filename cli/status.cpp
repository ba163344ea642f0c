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

void print_tree(const std::vector<model::GroupReport>& groups) {
  Table table({{"CGROUP", Style::tree},
               {"DEVICE"},
               {"RESOURCE"},
               {"USE", Style::number},
               {"LIMIT", Style::number},
               {"PEAK", Style::number},
               {"REFUSED", Style::number}});
  const Principals principals(groups);
  std::map<std::string, libscols_line*, std::less<>> lines;
  for (const model::GroupReport& group : groups) {
    const std::string& path = group.path;
    const auto parent = lines.find(host::parent_path(path));
    std::vector<Table::Cell> cells(7);
    cells[0] = {path};
    // A cgroup that only holds others gets its total, not every kind again.
    const bool detailed = principals.contains(path) || (&group == &groups.front() && !group.job.empty());
    each_usage(group, [&](const std::string& device, Resource resource, const model::Usage& usage) {
      const bool used = usage.peak != 0 && (detailed || resource == Resource::hca_object);
      if (!usage.has_own_limit() && !used && (usage.refused == 0 || !detailed)) return;
      const std::array row{device,
                           std::string(key_of(resource)),
                           amount_text(resource, usage.current),
                           limit_text(resource, usage),
                           amount_text(resource, usage.peak),
                           refused_text(usage)};
      for (std::size_t column = 0; column < row.size(); ++column) cells[column + 1].push_back(row.at(column));
    });
    if (parent != lines.end()) cells[0] = {path.substr(path.rfind('/') + 1)};
    lines[path] = table.add(cells, parent == lines.end() ? nullptr : parent->second);
  }
  table.print();
}

}  // namespace

int status(const Arguments& arguments) {
  if (arguments.json) {
    print_json(call("Status", target_parameters(arguments)));
    return 0;
  }
  const auto [groups, node] = live_groups(arguments);
  if (groups.empty()) {
    print_line(fmt::format("No cgroup has a limit or has used RDMA.{}",
                           node.has_kernel_meter ? "" : " To meter a program: rdmactl run -- COMMAND"));
  } else if (arguments.peaks) {
    for (const std::string& line : peak_lines(groups.front())) print_line("rdmacg: peaks on " + line);
  } else {
    print_tree(groups);
    if (const std::string absence = node.has_kernel_meter ? "" : text_field(call("Describe"), "meter_problem");
        !absence.empty()) {
      complain("these figures and limits cover only processes with the shim; the kernel meter is not running: " +
               absence);
    }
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
                       process.job.empty() ? "-" : process.job.label(), device, join(counts, " "), process.cgroup});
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
    });
  }
  for (const std::string& word : words) {
    if (!word.empty()) print_line(word);
  }
  return 0;
}

}  // namespace rdmacg::cli
