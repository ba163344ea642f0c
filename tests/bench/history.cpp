// A full history file, beside one of a tenth of that size.
#include <filesystem>
#include <thread>

#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/bench/rig.h"
#include "tests/support/history_files.h"

namespace rdmacg::bench {
namespace {

using test::Daemon;

constexpr int kJobs = 200'000;
constexpr int kDevicesOfAJob = 4;

double time_of(const Daemon& daemon, const std::vector<std::string>& words) {
  return elapsed(CLOCK_MONOTONIC, [&] { succeeded(daemon.ctl(words)); });
}

// From a file of version 1, which is the quickest to make. Returns the time that its conversion took.
double start_with_history(Daemon& daemon, int jobs) {
  test::write_version1_history(
      daemon.state_dir() + "/history.db", jobs,
      [](std::int64_t number) { return test::finished_job(number, kDevicesOfAJob); }, jobs);
  return elapsed(CLOCK_MONOTONIC, [&] {
    daemon.start();
    while (daemon.running() && !contains(daemon.log(), "converted")) {
      if (contains(daemon.log(), "cannot")) throw std::runtime_error(daemon.log());
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
  });
}

}  // namespace

void measure_history() {
  Daemon small("{}");
  Daemon full("{}");
  start_with_history(small, kJobs / 10);
  const double conversion = start_with_history(full, kJobs);

  const std::vector<std::string> one_job{"history", "--job", std::to_string(kJobs / 20)};
  compare(
      {"`history --job`, among 200,000 jobs on 4 devices", "20,000 jobs", 11, 2},
      [&] { return time_of(full, one_job); }, [&] { return time_of(small, one_job); });
  compare(
      {"`suggest`", "20,000 jobs", 1, 12}, [&] { return time_of(full, {"suggest"}); },
      [&] { return time_of(small, {"suggest"}); });

  full.stop();
  const double megabytes = static_cast<double>(std::filesystem::file_size(full.state_dir() + "/history.db")) / 1e6;
  print_row("The file, which has 200,000 events too", "", "converted from version 1 in " + duration_text(conversion),
            fmt::format("{:.0f} MB", megabytes), "", true);
}

}  // namespace rdmacg::bench
