// `report` on the exports of a whole cluster.
#include <sys/resource.h>
#include <sys/wait.h>

#include <fstream>

#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/bench/rig.h"
#include "tests/support/history_files.h"

namespace rdmacg::bench {
namespace {

constexpr int kRecordsOfANode = 2000;

// No job is on two nodes, which gives the most rows and takes the most memory.
void write_exports(const test::TempDir& folder, int nodes) {
  for (int node = 0; node < nodes; ++node) {
    const std::string host = fmt::format("node{:03}", node);
    std::ofstream file(folder.path(host + ".jsonl"));
    file << fmt::format(R"({{"type":"node","version":1,"host":"{}","time":"{}"}})", host, format_time(wall_time()))
         << '\n';
    for (int index = 1; index <= kRecordsOfANode; ++index) {
      const int number = node * kRecordsOfANode + index;
      model::Finished record = test::finished_job(number);
      record.host = host;
      record.group.labels = {{"user", fmt::format("user{}", number % 50)},
                             {"account", fmt::format("project{}", number % 20)},
                             {"partition", "batch"},
                             {"name", fmt::format("run-{}", number % 1000)}};
      for (std::optional<model::Usage>& usage : record.group.devices.begin()->second.values) {
        if (usage && usage->peak != 0) usage->created = usage->held_seconds = 3600 * usage->peak;
      }
      file << R"({"type":"finished",)" << json_text(record, true).substr(1) << '\n';
    }
    file << R"({"type":"end"})" << '\n';
    if (!file.flush()) throw std::runtime_error("cannot write the exports");
  }
}

struct Cost {
  double time = 0;
  double mebibytes = 0;
};

Cost cost_of(const std::string& command) {
  Cost cost;
  cost.time = elapsed(CLOCK_MONOTONIC, [&] {
    const pid_t child = fork();
    if (child == 0) _exit(execl("/bin/sh", "sh", "-c", ("exec " + command + " >/dev/null").c_str(), nullptr));
    int status = -1;
    rusage usage{};
    if (wait4(child, &status, 0, &usage) != child || status != 0) throw std::runtime_error(command + " failed");
    cost.mebibytes = static_cast<double>(usage.ru_maxrss) / 1024;
  });
  return cost;
}

}  // namespace

void measure_fleet() {
  const test::TempDir few;
  const test::TempDir many;
  write_exports(few, 50);
  write_exports(many, 500);
  double most = 0;
  const auto report = [&](const test::TempDir& folder) {
    const Cost cost = cost_of(test::product_path("bin/rdmactl") + " report --by job --from " + folder.path());
    most = std::max(most, cost.mebibytes);
    return cost.time;
  };
  compare(
      {"`report --by job --from`, on 500 nodes with 2,000 jobs each", "50 nodes", 5, 12}, [&] { return report(many); },
      [&] { return report(few); });
  compare(
      {"The same", "`jq -c .`", 1, 0, 3}, [&] { return report(many); },
      [&] { return cost_of("jq -c . " + many.path("*")).time; });
  print_row("Its peak memory", "", "", fmt::format("{:.0f} MiB", most), "under 512 MiB", most < 512);
}

}  // namespace rdmacg::bench
