#include "cli/records/fit.h"

#include <cmath>
#include <map>

namespace rdmacg::cli {
namespace {

using Width = Count Observation::*;

// The lower of two where it falls between them, so that a percentile below 100 is never the highest value.
double value_at(std::vector<double> values, double share) {
  const auto place = values.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

double log_of(Count count) { return std::log(static_cast<double>(count)); }

// A peak is about a constant times its job's width to the power of `exponent`.
struct Trend {
  Width width = nullptr;
  double exponent = 0;
  double scatter = 0;  // around it, as the median of logarithms

  [[nodiscard]] bool covers(const Observation& job) const { return width == nullptr || job.*width != 0; }
  [[nodiscard]] double constant_of(const Observation& job) const {
    return static_cast<double>(job.peak) / (width == nullptr ? 1 : std::pow(static_cast<double>(job.*width), exponent));
  }
};

std::vector<double> constants_of(const std::vector<Observation>& jobs, const Trend& trend) {
  std::vector<double> constants;
  for (const Observation& job : jobs) {
    if (trend.covers(job)) constants.push_back(trend.constant_of(job));
  }
  return constants;
}

double scatter_of(const std::vector<Observation>& jobs, const Trend& trend) {
  std::vector<double> values = constants_of(jobs, trend);
  const double middle = value_at(values, 0.5);
  for (double& value : values) value = std::abs(std::log(value / middle));
  return value_at(values, 0.5);
}

// The median of the slopes between each two widths, which a few leaks do not move. Widths within a tenth are one.
std::optional<double> slope_of(const std::vector<Observation>& jobs, Width width, Count narrowest = 1) {
  std::map<long, std::pair<double, std::vector<double>>> by_width;
  for (const Observation& job : jobs) {
    if (job.*width < narrowest) continue;
    auto& [x, peaks] = by_width[std::lround(10 * log_of(job.*width))];
    x = log_of(job.*width);
    peaks.push_back(log_of(job.peak));
  }
  std::vector<std::pair<double, double>> points;
  std::vector<double> slopes;
  for (const auto& [unused, entry] : by_width) {
    const double y = value_at(entry.second, 0.5);
    for (const auto& [x0, y0] : points) slopes.push_back((y - y0) / (entry.first - x0));
    points.emplace_back(entry.first, y);
  }
  // In a job where each rank talks to every other, use grows with the square.
  return slopes.empty() ? std::nullopt : std::optional(std::min(value_at(slopes, 0.5), 2.0));
}

// A limit can follow CPUs or GPUs, so those come before the number of contexts.
Trend best_trend(const std::vector<Observation>& jobs) {
  const double without_trend = scatter_of(jobs, {});
  Trend best;
  for (const Width width : {&Observation::cpus, &Observation::gpus, &Observation::contexts}) {
    if (width == &Observation::contexts && best.width != nullptr) break;
    const auto known = std::ranges::count_if(jobs, [&](const Observation& job) { return job.*width != 0; });
    Trend trend{width, slope_of(jobs, width).value_or(0)};
    if (known < 3 || 10 * known < 9 * std::ssize(jobs) || trend.exponent < 0.4) continue;
    trend.scatter = scatter_of(jobs, trend);
    if (trend.scatter <= 0.75 * without_trend + 1e-9 && (best.width == nullptr || trend.scatter < best.scatter))
      best = trend;
  }
  return best;
}

Count rounded_up(double value) { return static_cast<Count>(std::ceil(std::min(value, 1e18) * (1 - 1e-12))); }

// What a job twice as wide as the widest would take. The wider half of the jobs may grow faster than the rest.
double at_twice_the_width(const std::vector<Observation>& kept, const Trend& trend, Count widest) {
  const double exponent = std::max({trend.exponent, slope_of(kept, trend.width, (widest + 1) / 2).value_or(0), 1.0});
  return value_at(constants_of(kept, trend), 1) * std::pow(static_cast<double>(widest), trend.exponent) *
         std::pow(2, exponent);
}

Count limit_for(const policy::Limit& limit, const Observation& job) {
  const policy::Sizes sizes{[&] { return job.cpus; }, {}, job.gpus};
  return policy::evaluate(limit, Resource::qp, sizes).value_or(kMaxCount);
}

}  // namespace

Fit fit_limit(const std::vector<Observation>& jobs, unsigned percentile, unsigned headroom_percent, Count table) {
  const Trend trend = best_trend(jobs);
  const double usual = value_at(constants_of(jobs, trend), jobs.size() < kFewestForOutliers ? 1 : percentile / 100.0);
  std::vector<double> peaks;
  peaks.reserve(jobs.size());
  for (const Observation& job : jobs) peaks.push_back(static_cast<double>(job.peak));
  const double usual_peak = value_at(peaks, percentile / 100.0);

  Fit fit{.grows_with_width = trend.width != nullptr};
  std::vector<Observation> kept;
  Count widest = 0;
  Count highest = 0;
  for (const Observation& job : jobs) {
    const bool is_outlier = trend.covers(job) ? trend.constant_of(job) > kOutlierFactor * usual
                                              : static_cast<double>(job.peak) > kOutlierFactor * usual_peak;
    if (is_outlier) continue;
    kept.push_back(job);
    highest = std::max(highest, job.peak);
    if (trend.width != nullptr) widest = std::max(widest, job.*trend.width);
  }

  const double room = 1 + headroom_percent / 100.0;
  const double most =
      room * std::max(static_cast<double>(highest), widest == 0 ? 0 : at_twice_the_width(kept, trend, widest));
  fit.is_capped = std::max(rounded_up(most), kLeastSuggested) > table;
  if (trend.width == &Observation::cpus || trend.width == &Observation::gpus) {
    fit.limit = {trend.width == &Observation::cpus ? policy::Limit::Kind::per_cpu : policy::Limit::Kind::per_gpu,
                 std::min(rounded_up(most / static_cast<double>(2 * widest)), table / widest),
                 std::min(kLeastSuggested, table)};
    // A narrow job has fixed costs too. One whose CPUs are not on record had some.
    for (const Observation& job : kept) {
      const Count needed = std::min(rounded_up(room * static_cast<double>(job.peak)), table);
      if (needed > limit_for(fit.limit, job) && (job.*trend.width != 0 || trend.width == &Observation::gpus))
        fit.limit.least = needed;
    }
  } else {
    fit.limit = {policy::Limit::Kind::count, std::min(std::max(rounded_up(most), kLeastSuggested), table)};
  }
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    const bool can_tell = fit.limit.kind != policy::Limit::Kind::per_cpu || jobs[index].cpus != 0;
    if (can_tell && jobs[index].peak > limit_for(fit.limit, jobs[index])) {
      fit.outliers.push_back(index);
    } else {
      fit.highest = std::max(fit.highest, jobs[index].peak);
    }
  }
  return fit;
}

}  // namespace rdmacg::cli
