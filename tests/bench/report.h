// Measures two things side by side, and prints rows of the tables in docs/performance.md.
#pragma once

#include <ctime>
#include <functional>
#include <string>
#include <vector>

namespace rdmacg::bench {

using Measure = std::function<double()>;

struct Row {
  std::string_view what;
  std::string_view against;
  int rounds;
  double at_most = 0;     // with neither, the row has no target
  double times_less = 0;  // for a target that is put the other way round
};

// Each round measures both sides, in alternating order, so that drift and other load hit them alike.
void compare(const Row& row, const Measure& subject, const Measure& baseline);

void print_row(std::string_view what, std::string_view against, std::string_view figures, std::string_view result,
               std::string_view target, bool holds);

double quantile(std::vector<double> values, double share);
std::string duration_text(double ns);
double elapsed(clockid_t clock, const std::function<void()>& work);
double cpu_time_of(pid_t process, const std::function<void()>& work);

}  // namespace rdmacg::bench
