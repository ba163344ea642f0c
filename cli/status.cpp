// status, ps, and the lists that shell completion asks for.
#include <set>

#include "base/text.h"
#include "cli/client.h"
#include "cli/output.h"
#include "host/cgroups.h"
#include "host/devices.h"
#include "policy/limit.h"

namespace rdmacg::cli {
namespace {

using Style = Table::Style;

// An ancestor's tighter limit is in brackets, and one that only observes has a question mark.
std::string limit_text(Resource resource, const Json& figures) {
  std::vector<std::string> parts;
  if (!figures.at("limit").is_null()) parts.push_back(amount_text(resource, figures.at("limit")));
  if (figures.at("effective_limit") != figures.at("limit"))
    parts.push_back(fmt::format("({})", amount_text(resource, figures.at("effective_limit"))));
  if (optional_field<Count>(figures, "observed_limit"))
    parts.push_back(amount_text(resource, figures.at("observed_limit")) + "?");
  return parts.empty() ? "-" : join(parts, " ");
}

std::string refused_text(const Json& figures) {
  const Count would = figures.value("would_refuse", Count{0});
  return to_text(figures.at("refused")) + (would == 0 ? "" : fmt::format(" {}?", would));
}

void print_tree(const Json& cgroups) {
  Table table({{"CGROUP", Style::tree},
               {"DEVICE"},
               {"RESOURCE"},
               {"USE", Style::number},
               {"LIMIT", Style::number},
               {"PEAK", Style::number},
               {"REFUSED", Style::number}});
  const auto listed = principals(cgroups);
  const std::set<const Json*> in_detail(listed.begin(), listed.end());
  std::map<std::string, libscols_line*, std::less<>> lines;
  for (const Json& entry : cgroups) {
    const std::string path = entry.at("path");
    const auto parent = lines.find(host::parent_path(path));
    std::vector<Table::Cell> cells(7);
    cells[0] = {path};
    // A cgroup that only holds others gets its total, not every kind again.
    const bool detailed = in_detail.contains(&entry) || (&entry == &cgroups.front() && !entry.at("job").is_null());
    each_usage(entry, [&](const std::string& device, Resource resource, const Json& figures) {
      const bool has_limit = !figures.at("limit").is_null() || optional_field<Count>(figures, "observed_limit");
      const bool used = figures.at("peak") != 0 && (detailed || resource == Resource::hca_object);
      if (!has_limit && !used && (figures.at("refused") == 0 || !detailed)) return;
      const std::array row{device,
                           std::string(key_of(resource)),
                           amount_text(resource, figures.at("current")),
                           limit_text(resource, figures),
                           amount_text(resource, figures.at("peak")),
                           refused_text(figures)};
      for (std::size_t column = 0; column < row.size(); ++column) cells[column + 1].push_back(row.at(column));
    });
    if (parent != lines.end()) cells[0] = {path.substr(path.rfind('/') + 1)};
    lines[path] = table.add(cells, parent == lines.end() ? nullptr : parent->second);
  }
  table.print();
}

}  // namespace

int status(const Arguments& arguments) {
  const Json reply = call("Status", target_parameters(arguments));
  const Json& cgroups = reply.at("cgroups");
  if (arguments.json) {
    print_json(reply);
  } else if (cgroups.empty()) {
    print_line("No cgroup has a limit or has used RDMA. To meter a program: rdmactl run -- COMMAND");
  } else if (arguments.peaks) {
    for (const std::string& line : peak_lines(cgroups.front())) print_line("rdmacg: peaks on " + line);
  } else {
    print_tree(cgroups);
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
  for (const Json& process : reply.at("processes")) {
    std::map<std::string, std::vector<std::string>> holds;
    each_usage(process, [&](const std::string& device, Resource resource, const Json& held) {
      if (held != 0 && resource != Resource::hca_object)
        holds[device].push_back(fmt::format("{}={}", key_of(resource), amount_text(resource, held)));
    });
    for (const auto& [device, counts] : holds) {
      table.add_plain({to_text(process.at("pid")), user_name(process.at("uid")), process.at("command"),
                       optional_field<std::string>(process, "job").value_or("-"), device, join(counts, " "),
                       process.at("cgroup")});
    }
  }
  reply.at("processes").empty() ? print_line("No metered process has an RDMA device open.") : table.print();
  return 0;
}

int complete(const Arguments& arguments) {
  const std::string& what = arguments.words.front();
  std::set<std::string> words;
  if (what == "resources") {
    for (const Resource resource : kResources) words.insert(key_of(resource));
  } else if (what == "devices") {
    words = host::Devices().names();
  } else {
    const Json reply = call("Status");
    for (const Json& entry : reply.at("cgroups")) words.insert(text_field(entry, what == "jobs" ? "job" : "path"));
  }
  for (const std::string& word : words) {
    if (!word.empty() && !contains(word, "/@run-")) print_line(word);
  }
  return 0;
}

}  // namespace rdmacg::cli
