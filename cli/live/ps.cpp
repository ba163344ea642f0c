#include <fmt/format.h>

#include "base/text.h"
#include "cli/common/client.h"
#include "cli/common/layout.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/common/table.h"

namespace rdmacg::cli {

int ps(CommandLine& line) {
  Filter target;
  add_target(line, target);
  add_wide(line);
  line.parse({"rdmactl ps --job 1234"});
  if (line.wants_json()) {
    print_json(call("ListProcesses", target.target_parameters()));
    return 0;
  }
  Table table({{"PID", Table::Style::number}, {"USER"}, {"COMMAND"}, {"JOB/CGROUP"}, {"DEVICE"}, {"HOLDS"}});
  const std::size_t spare = line_width() - std::min<std::size_t>(line_width(), 80);
  const std::vector<model::ProcessReport> processes = processes_of(target);
  for (const model::ProcessReport& process : processes) {
    for (const auto& [device, held] : process.devices) {
      std::vector<std::string> counts;
      for (const Resource resource : kResources) {
        if (held[resource] != 0 && resource != Resource::hca_object)
          counts.push_back(fmt::format("{}={}", key_of(resource), amount_text(resource, held[resource])));
      }
      if (counts.empty()) continue;
      table.add_tall({{std::to_string(process.pid)},
                      {shortened(user_name(process.uid), 8 + spare / 16)},
                      {shortened(process.command, 10 + spare / 8)},
                      {shortened(process.job.empty() ? process.cgroup : process.job.shown(), 19 + spare / 4)},
                      {shortened(device, 8 + spare / 16)},
                      folded("", join(counts, " "), 0, 18 + spare / 2)});
    }
  }
  processes.empty() ? print_line("No metered process has an RDMA device open.") : table.print();
  return 0;
}

}  // namespace rdmacg::cli
