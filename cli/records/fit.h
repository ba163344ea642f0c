// Finds a limit that ordinary jobs stay under and a leak does not, from the peaks of many jobs.
#pragma once

#include "policy/limit.h"

namespace rdmacg::cli {

// No count is limited to less: a job with a few more ranks than any on record must still start.
inline constexpr Count kLeastSuggested = 256;
// A job is an outlier if, for its width, it took this many times as much as the job at the percentile.
inline constexpr double kOutlierFactor = 4;
inline constexpr std::size_t kFewestForOutliers = 5;

// One job. A width that is unknown is 0.
struct Observation {
  Count peak = 0;
  Count cpus = 0;
  Count gpus = 0;
  Count contexts = 0;  // about one for each rank
};

struct Fit {
  policy::Limit limit;
  Count highest = 0;                  // of the peaks that it admits
  bool grows_with_width = false;      // and so it has room for a job twice as wide as the widest
  bool is_capped = false;             // by the table, so it has less room than that
  std::vector<std::size_t> outliers;  // those that were left out, and that the limit would refuse
};

// `jobs` is not empty, and every peak is above 0. The limit gives none of them more than `table`.
Fit fit_limit(const std::vector<Observation>& jobs, unsigned percentile, unsigned headroom_percent,
              Count table = kMaxCount);

}  // namespace rdmacg::cli
