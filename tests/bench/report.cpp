#include "tests/bench/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace rdmacg::bench {
namespace {

std::string three_digits(double value) {
  const double size = std::abs(value);
  return fmt::format("{:.{}f}", value, size >= 100 ? 0 : size >= 10 ? 1 : 2);
}

}  // namespace

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values.at(std::lround(share * static_cast<double>(values.size() - 1)));
}

std::string duration_text(double ns) {
  if (ns >= 1e9) return three_digits(ns / 1e9) + " s";
  if (ns >= 1e6) return three_digits(ns / 1e6) + " ms";
  return ns >= 1e3 ? three_digits(ns / 1e3) + " µs" : three_digits(ns) + " ns";
}

void print_row(std::string_view what, std::string_view against, std::string_view figures, std::string_view result,
               std::string_view target, bool holds) {
  fmt::print("| {} | {} | {} | {} | {} | {} |\n", what, against, figures, result, target,
             target.empty() ? ""
             : holds        ? "yes"
                            : "**no**");
  std::fflush(stdout);
}

void compare(const Row& row, const Measure& subject, const Measure& baseline) {
  std::vector<double> subjects;
  std::vector<double> baselines;
  std::vector<double> ratios;
  subject();
  baseline();
  for (int round = 0; round < row.rounds; ++round) {
    if (round % 2 == 0) subjects.push_back(subject());
    baselines.push_back(baseline());
    if (round % 2 != 0) subjects.push_back(subject());
    ratios.push_back(row.times_less != 0 ? baselines.back() / subjects.back() : subjects.back() / baselines.back());
  }
  const double ratio = quantile(ratios, 0.5);
  const auto text = [&](double share) {
    return ratio < 2 ? fmt::format("{:.3f}", quantile(ratios, share)) : three_digits(quantile(ratios, share));
  };
  print_row(
      row.what, row.against,
      fmt::format("{} against {}", duration_text(quantile(subjects, 0.5)), duration_text(quantile(baselines, 0.5))),
      fmt::format("{}x{} ({} to {})", text(0.5), row.times_less != 0 ? " less" : "", text(0.25), text(0.75)),
      row.times_less != 0 ? fmt::format("{}x less", row.times_less)
      : row.at_most != 0  ? fmt::format("at most {}x", row.at_most)
                          : "",
      row.times_less != 0 ? ratio >= row.times_less : ratio <= row.at_most);
}

double elapsed(clockid_t clock, const std::function<void()>& work) {
  timespec start{};
  timespec end{};
  clock_gettime(clock, &start);
  work();
  clock_gettime(clock, &end);
  return static_cast<double>(end.tv_sec - start.tv_sec) * 1e9 + static_cast<double>(end.tv_nsec - start.tv_nsec);
}

double cpu_time_of(pid_t process, const std::function<void()>& work) {
  clockid_t clock = 0;
  clock_getcpuclockid(process, &clock);
  return elapsed(clock, work);
}

}  // namespace rdmacg::bench
