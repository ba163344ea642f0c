#include "cli/records/totals.h"

#include "cli/common/groups.h"
#include "cli/common/output.h"

namespace rdmacg::cli {

void Totals::add(const model::Finished& record) {
  each_usage(record.group, [&](const std::string& /*device*/, Resource resource, const model::Usage& usage) {
    peaks[resource] = std::max(peaks[resource], usage.peak);
    hours[resource] += static_cast<double>(usage.held_seconds.value_or(0)) / 3600;
    refusals = std::min(refusals + usage.refused, kMaxCount);
  });
  started = std::min(started, record.group.started.value_or(record.ended));
  ended = std::max(ended, record.ended);
}

void Totals::add_peak_cells(std::vector<std::string>& row) const {
  for (const Resource resource : {Resource::qp, Resource::cq, Resource::mr, Resource::ah, Resource::mr_mem})
    row.push_back(peaks[resource] == 0 ? "-" : compact_amount(resource, peaks[resource]));
}

}  // namespace rdmacg::cli
