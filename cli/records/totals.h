// Adds up records. There may be a million of these, so they are small.
#pragma once

#include "model/group_report.h"

namespace rdmacg::cli {

// The same for every record of one job: on each of its nodes, and after a requeue.
std::string job_key(const model::Finished& record);

struct Totals {
  PerResource<Count> peaks;   // the highest on any one device
  PerResource<double> hours;  // that its objects were held, added up
  Count refusals = 0;
  WallTime started = WallTime::max();
  WallTime ended;

  void add(const model::Finished& record);
  // Appends the columns QP, CQ, MR, AH and MR_MEM of a table.
  void add_peak_cells(std::vector<std::string>& row) const;
};

}  // namespace rdmacg::cli
