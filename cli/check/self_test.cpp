// doctor --self-test: runs test_device() for each device, metered and under a limit, and prints a report.
#include "cli/check/self_test.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/files.h"
#include "base/version.h"
#include "cli/common/child.h"
#include "cli/common/client.h"
#include "cli/common/device_text.h"
#include "cli/common/output.h"
#include "cli/common/queries.h"
#include "cli/common/table.h"
#include "host/cgroups.h"

namespace rdmacg::cli {
namespace {

// Runs this program again, and returns what it prints.
Json run_again(std::vector<std::string> words) {
  words.insert(words.begin(), read_link("/proc/self/exe"));
  std::string output;
  run_child(
      words, [&](std::string_view line) { output += line; }, [](std::string_view line) { print_line(line, stderr); });
  const Json result = Json::parse(output, nullptr, false);
  return result.is_object() ? result : error_json("the test's process ended without a report");
}

// The kernel meter has no limits but those of cgroups.
class ScratchCgroup {
 public:
  explicit ScratchCgroup(const host::Hierarchy& hierarchy)
      : path_(fmt::format("/rdmacg-self-test-{}", getpid())), folder_(hierarchy.file(path_)) {
    if (mkdir(folder_.c_str(), 0755) != 0) {
      throw Error(system_failure("under the kernel meter the self-test needs root: cannot make {}", folder_).value());
    }
  }
  ScratchCgroup(const ScratchCgroup&) = delete;
  ScratchCgroup& operator=(const ScratchCgroup&) = delete;
  ~ScratchCgroup() { rmdir(folder_.c_str()); }

  [[nodiscard]] Json test(const std::string& device) const {
    call("Set", {{"cgroup", path_}, {"limits", {{"pd", std::to_string(kTestedPdLimit)}}}});
    return run_again({"__self-test", "--json", device, path_, folder_});
  }

 private:
  std::string path_;
  std::string folder_;
};

Json test(const std::string& device, const model::Description& daemon) {
  if (!daemon.meter.limits_every_process()) {
    return run_again({"run", "--limit", fmt::format("pd={}", kTestedPdLimit), "--", read_link("/proc/self/exe"),
                      "__self-test", "--json", device});
  }
  return ScratchCgroup(value_or_throw(host::Hierarchy::find(daemon.hierarchy))).test(device);
}

void print_device(const Json& device) {
  print_line("");
  print_line(
      fmt::format("{}: {}", text_field(device, "name"), device.value("description", text_field(device, "error"))));
  if (!device.contains("checks")) return;
  Table table({{"CHECK"}, {"RDMACG", Table::Style::number}, {"KERNEL", Table::Style::number}, {"RESULT"}});
  for (const Json& check : device.at("checks")) {
    const std::string note = text_field(check, "note");
    table.add({text_field(check, "name"), to_text(check.at("counted")), to_text(check.at("kernel")),
               (check.at("ok") == true ? "ok" : "FAILED") + (note.empty() ? "" : ": " + note)});
  }
  table.print();
}

}  // namespace

int self_test(const Filter& filter, bool as_json) {
  const model::Description daemon = describe_daemon();
  if (daemon.is_disabled) throw Error("limits are disabled, so no refusal can be tested; run rdmactl enable first");
  utsname system{};
  uname(&system);
  Json report{{"ok", true},
              {"version", kVersion},
              {"kernel", from_bytes(system.release)},
              {"machine", from_bytes(system.machine)},
              {"meter", name_of(daemon.meter.kind)},
              {"hierarchy", daemon.hierarchy},
              {"devices", Json::array()}};
  for (const std::string& name : device_names()) {
    if (!filter.takes_device(name)) continue;
    Json& device = report["devices"].emplace_back(test(name, daemon));
    device["name"] = name;
    if (device["ok"] != true) report["ok"] = false;
  }
  if (report["devices"].empty())
    throw Error(filter.device ? "no device matches " + *filter.device : "there is no RDMA device to test");
  if (as_json) {
    print_json(report);
  } else {
    print_line(fmt::format("rdmacg {}, {} meter, Linux {} on {}, {} cgroups", kVersion, name_of(daemon.meter.kind),
                           system.release, system.machine, daemon.hierarchy));
    std::ranges::for_each(report["devices"], print_device);
    print_line("");
    print_line(report["ok"] == true ? "The self-test passed."
                                    : "The self-test FAILED. Please send this report to rdmacg's developers.");
  }
  return report["ok"] == true ? 0 : kExitProblem;
}

}  // namespace rdmacg::cli
