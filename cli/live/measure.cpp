// Finds the real size of each table. A process of rdmacgd's fills one at a time, while this one watches for jobs.
#include "cli/live/measure.h"

#include <sys/file.h>

#include "base/fd.h"
#include "cli/common/child.h"
#include "cli/common/client.h"
#include "cli/common/output.h"
#include "cli/common/paths.h"
#include "cli/common/queries.h"
#include "cli/common/table.h"
#include "policy/writer.h"

namespace rdmacg::cli {
namespace {

constexpr std::array kMeasured{Resource::qp, Resource::cq, Resource::srq, Resource::mr, Resource::pd, Resource::uar};

// Empty on an idle node. Services such as ibacm hold a context on most nodes, and are no jobs.
std::string activity() {
  if (const Count jobs = call_retrying("Describe").value("jobs", Count{0}); jobs != 0)
    return counted(jobs, "job") + (jobs == 1 ? " is running" : " are running");
  for (const model::ProcessReport& process : processes_of({})) {
    const bool is_service = process.cgroup.starts_with("/system.slice/") && process.cgroup.ends_with(".service");
    if (!is_service) return fmt::format("{}[{}] is using a device", process.command, process.pid);
  }
  return "";
}

struct Measurement {
  std::string device;
  Resource table;
  model::TableUse before;
  Count reached = 0;
  std::string stopped;  // why that is not its size; empty if it is
};

// On a terminal, each line takes the place of the last. A log gets one every ten seconds.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { std::fputs(is_terminal_ ? "\r\033[K" : "", stderr); }

  void show(const Measurement& so_far) {
    const std::string line =
        printable(fmt::format("measuring {}: {} {} so far", so_far.device, so_far.reached, key_of(so_far.table)));
    if (is_terminal_) return fmt::print(stderr, "\r{}\033[K", line);
    if (std::chrono::steady_clock::now() < next_) return;
    next_ = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    print_line(line, stderr);
  }

 private:
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point next_;
};

Measurement measure_table(const std::string& device, Resource table) {
  const std::vector<model::DeviceUse> devices = device_uses();
  const auto use = std::ranges::find(devices, device, &model::DeviceUse::name);
  if (use == devices.end()) throw Error(device + " has gone");
  const model::TableUse& before = use->tables[table];
  Measurement result{device, table, before, before.used, "its process ended without a report"};
  Progress progress;
  std::string busy;
  const auto on_news = [&](std::string_view line) {
    const std::vector<std::string_view> words = split(line, " ");
    if (words.size() < 2) return;  // a provider's debugging output
    const auto pid = words[0] == "filling" ? parse_number<pid_t>(words.back()) : std::nullopt;
    if (busy.empty() && !(busy = activity()).empty() && pid) kill(*pid, SIGKILL);
    result.reached = before.used + parse_number<Count>(words[1]).value_or(0);
    if (words[0] == "full" || words[0] == "stopped") result.stopped = join({words.begin() + 2, words.end()}, " ");
    progress.show(result);
  };
  run_child({daemon_path(), "--measure", device, key_of(table)}, on_news,
            [&](std::string_view line) { result.stopped = line; });
  if (!busy.empty()) throw Error("measuring has stopped, because " + busy);
  if (result.stopped.empty() && result.reached == before.used) result.stopped = "it had no room at all";
  return result;
}

// Devices of one model get one size. Storage on one function lowers another's figure, so the highest comes last.
void keep(std::vector<Measurement> results, Resource table) {
  std::erase_if(results, [&](const Measurement& each) { return each.table != table; });
  std::ranges::sort(results, {}, &Measurement::reached);
  for (const Measurement& each : results) {
    const bool was_too_low = each.reached > each.before.capacity;
    if (!each.stopped.empty() && !was_too_low) continue;
    call_retrying("SetMeasured", {{"device", each.device},
                                  {"table", key_of(each.table)},
                                  {"size", each.stopped.empty() ? Json(each.reached) : Json()}});
  }
}

std::string policy_for(const std::vector<Measurement>& results) {
  policy::File file;
  for (const Measurement& each : results) {
    if (!each.stopped.empty()) continue;
    if (file.devices.empty() || file.devices.back().device != each.device) file.devices.push_back({each.device});
    file.devices.back().capacity[each.table] = each.reached;
  }
  return file.devices.empty() ? "" : policy::to_file_text(file);
}

void print_results(const std::vector<Measurement>& results) {
  using enum Table::Style;
  Table table({{"DEVICE"}, {"TABLE"}, {"ADVERTISED", number}, {"MEASURED", number}, {"NOTE"}});
  for (const Measurement& each : results) {
    table.add({each.device, key_of(each.table), amount_text(each.table, each.before.advertised),
               each.stopped.empty() ? std::to_string(each.reached) : "-",
               each.stopped.empty() ? "" : fmt::format("stopped at {}: {}", each.reached, each.stopped)});
  }
  table.print();
  const std::string policy = policy_for(results);
  if (policy.empty()) return;
  print_line("");
  print_line("This node now uses those sizes. For others like it, save this as /etc/rdmacg/policy.d/10-sizes.json:");
  for (const std::string_view line : split(policy, "\n")) print_line(line);
}

Json results_json(const std::vector<Measurement>& results) {
  Json list = Json::array();
  for (const Measurement& each : results) {
    list.push_back({{"device", each.device},
                    {"table", key_of(each.table)},
                    {"advertised", or_null(each.before.advertised)},
                    {"measured", each.stopped.empty() ? Json(each.reached) : Json()},
                    {"reached", each.reached},
                    {"stopped", or_null(each.stopped)}});
  }
  const std::string policy = policy_for(results);
  return {{"tables", list}, {"policy", policy.empty() ? Json() : Json::parse(policy)}};
}

}  // namespace

int measure(const Filter& filter, bool as_json) {
  if (geteuid() != 0) throw Error("only root can measure the tables");
  const std::vector<model::DeviceUse> devices = device_uses(call("ListDevices"), filter);
  if (devices.empty()) throw Error("there is no RDMA device to measure");
  const Fd lock(open(fmt::format("{}/measuring", runtime_dir()).c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) throw Error("another rdmactl is measuring the tables");
  if (const std::string busy = activity(); !busy.empty())
    throw Error(fmt::format("measuring fills each table, and {}; drain the node first", busy));

  std::vector<Measurement> results;
  for (const model::DeviceUse& device : devices) {
    for (const Resource table : kMeasured) {
      if (!device.tables[table].advertised && (table != Resource::uar || device.driver != "mlx5")) continue;
      const Measurement& done = results.emplace_back(measure_table(device.name, table));
      keep(results, table);  // now, since the next table may take minutes and be interrupted
      if (done.stopped.empty())
        print_line(fmt::format("{} has room for {} {}", done.device, done.reached, key_of(table)), stderr);
    }
  }
  as_json ? print_json(results_json(results)) : print_results(results);
  return 0;
}

}  // namespace rdmacg::cli
