#include <fmt/format.h>

#include "base/text.h"
#include "cli/common/client.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/common/table.h"

namespace rdmacg::cli {

int ps(CommandLine& line) {
  Filter target;
  add_target(line, target);
  line.parse({"rdmactl ps --job 1234"});
  if (line.wants_json()) {
    print_json(call("ListProcesses", target.target_parameters()));
    return 0;
  }
  Table table({{"PID", Table::Style::number}, {"USER"}, {"COMMAND"}, {"JOB"}, {"DEVICE"}, {"HOLDS"}, {"CGROUP"}});
  const std::vector<model::ProcessReport> processes = processes_of(target);
  for (const model::ProcessReport& process : processes) {
    for (const auto& [device, held] : process.devices) {
      std::vector<std::string> counts;
      for (const Resource resource : kResources) {
        if (held[resource] != 0 && resource != Resource::hca_object)
          counts.push_back(fmt::format("{}={}", key_of(resource), amount_text(resource, held[resource])));
      }
      if (counts.empty()) continue;
      table.add({std::to_string(process.pid), user_name(process.uid), process.command,
                 process.job.empty() ? "-" : process.job.shown(), device, join(counts, " "), process.cgroup});
    }
  }
  processes.empty() ? print_line("No metered process has an RDMA device open.") : table.print();
  return 0;
}

}  // namespace rdmacg::cli
