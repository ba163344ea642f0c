// Adds up records. There may be a million of these, so they are small.
#pragma once

#include "model/group_report.h"

namespace rdmacg::cli {

// The same for the records of one job on one node. Two of a job's nodes may share a name.
inline const std::string& node_key(const model::Finished& record) {
  return record.origin.empty() ? record.host : record.origin;
}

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
