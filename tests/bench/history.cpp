// A full history file, beside release 0.1.0.
#include <filesystem>
#include <thread>

#include "tests/bench/parts.h"
#include "tests/bench/report.h"
#include "tests/bench/rig.h"
#include "tests/support/history_files.h"

namespace rdmacg::bench {
namespace {

namespace fs = std::filesystem;
using test::Daemon;

constexpr int kJobs = 200'000;
constexpr int kDevicesOfAJob = 4;

double time_of(const Daemon& daemon, const std::vector<std::string>& words) {
  return elapsed(CLOCK_MONOTONIC, [&] { succeeded(daemon.ctl(words)); });
}

}  // namespace

void measure_history() {
  Daemon released("{}");
  Daemon today("{}");
  released.use(test::kAllReleased);
  const std::string old_file = released.state_dir() + "/history.db";
  const std::string new_file = today.state_dir() + "/history.db";
  test::write_version1_history(
      old_file, kJobs, [](std::int64_t number) { return test::finished_job(number, kDevicesOfAJob); }, kJobs);
  fs::copy_file(old_file, new_file);

  const double conversion = elapsed(CLOCK_MONOTONIC, [&] {
    today.start();
    while (today.running() && !contains(today.log(), "converted")) {
      if (contains(today.log(), "cannot")) throw std::runtime_error(today.log());
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
  });
  released.start();
  // It answers only after it has checked its whole file, which can outlast rdmactl's patience.
  test::call(released.runtime_dir(), "ListHistory");

  const std::vector<std::string> one_job{"history", "--job", std::to_string(kJobs / 2)};
  compare(
      {"`history --job`, among 200,000 jobs on 4 devices", "0.1.0", 11, 0, 50}, [&] { return time_of(today, one_job); },
      [&] { return time_of(released, one_job); });

  // Only once, because 0.1.0 takes over a minute.
  const double before = time_of(released, {"suggest"});
  const double now = time_of(today, {"suggest"});
  print_row("`suggest`", "0.1.0", fmt::format("{} against {}", duration_text(now), duration_text(before)),
            fmt::format("{:.1f}x less", before / now), "30x less", before / now >= 30);

  today.stop();
  const auto megabytes = [](const std::string& file) { return static_cast<double>(fs::file_size(file)) / 1e6; };
  const double ratio = megabytes(old_file) / megabytes(new_file);
  print_row("The file, which has 200,000 events too", "0.1.0",
            fmt::format("{:.0f} MB against {:.0f} MB, converted in {}", megabytes(new_file), megabytes(old_file),
                        duration_text(conversion)),
            fmt::format("{:.1f}x less", ratio), "5x less", ratio >= 5);
}

}  // namespace rdmacg::bench
