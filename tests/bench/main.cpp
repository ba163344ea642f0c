// Prints the tables of docs/performance.md, which also gives the method. Usage: bench [guest] [PART...]
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "tests/bench/parts.h"

namespace rdmacg::bench {
namespace {

struct Part {
  std::string_view place;
  std::string_view name;
  void (*measure)();
};

constexpr std::array kParts{
    Part{"host", "charging", measure_charging},
    Part{"host", "bystanders", measure_bystanders},
    Part{"host", "opening", measure_opening},
    Part{"host", "ranks", measure_ranks},
    Part{"host", "waits", measure_waits},
    Part{"host", "scale", measure_scale},
    Part{"host", "fairness", measure_fairness},
    Part{"host", "history", measure_history},
    Part{"host", "metrics", measure_metrics},
    Part{"host", "fleet", measure_fleet},
    Part{"host", "isolation", measure_isolation},
    Part{"guest", "verbs", measure_real_verbs},
    Part{"guest", "data-path", measure_data_path},
    Part{"guest", "status", measure_status},
    Part{"guest", "kernel-meter", measure_kernel_meter},
    Part{"guest", "guarantee", measure_guarantee},
    Part{"guest", "kernel-memory", measure_kernel_memory},
};

int run(std::vector<std::string_view> names) {
  const std::string_view place = std::erase(names, "guest") != 0 ? "guest" : "host";
  std::vector<Part> parts;
  std::ranges::copy_if(kParts, std::back_inserter(parts), [&](const Part& part) {
    return part.place == place && (names.empty() || std::ranges::count(names, part.name) != 0);
  });
  if (parts.size() < names.size()) {
    fmt::print(stderr, "bench: no such part; see scripts/bench --help\n");
    return 2;
  }
  fmt::print("| What | Against | Measured | Result (quartiles) | Target | Holds |\n|---|---|---|---|---|---|\n");
  int status = 0;
  for (const Part& part : parts) {
    try {
      part.measure();
    } catch (const std::exception& error) {
      fmt::print(stderr, "bench: {}: {}\n", part.name, error.what());
      status = 1;
    }
  }
  return status;
}

}  // namespace
}  // namespace rdmacg::bench

int main(int argc, char** argv) { return rdmacg::bench::run({argv + 1, argv + argc}); }
