// The peaks of recent jobs, against which suggest and reload --dry-run try a policy.
#pragma once

#include "cli/records/peak_record.h"
#include "cli/records/replay.h"
#include "cli/records/sources.h"

namespace rdmacg::cli {

// "job 17 of alice"
std::string name_of(const PeakRecord& record);

struct Refusals {
  std::size_t jobs = 0;  // that were replayed
  std::size_t without_cpus = 0;
  std::size_t held_back = 0;  // that pass, but only as far as a lower limit let them come
  std::vector<std::pair<PeakRecord, Replay::Excess>> refused;  // one for each job, the worst first
  bool is_cut = false;                                         // as in RecentPeaks

  [[nodiscard]] std::vector<std::string> lines() const;
  [[nodiscard]] Json json() const;
};

struct RecentPeaks {
  std::vector<PeakRecord> records;
  std::map<std::string, PerResource<std::optional<Count>>> tables;  // by device, the least on any node
  std::map<std::string, PerResource<model::TableUse>> largest_tables;
  std::vector<NodeState> nodes;
  Coverage coverage;
  bool is_cut = false;  // there were more than are read

  // The policy must outlive the result.
  [[nodiscard]] Refusals refusals_under(const policy::Policy& policy) const;
};

inline constexpr unsigned kDefaultDays = 30;
Option add_days(CommandLine& line, unsigned& days);

// Of running jobs, and of those that ended in the last `days`.
RecentPeaks read_peaks(const Sources& sources, const Filter& target, unsigned days);

}  // namespace rdmacg::cli
