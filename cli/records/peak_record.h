#pragma once

#include "model/group_report.h"

namespace rdmacg::cli {

// A record with only the peaks of its devices, which takes a tenth of the memory.
struct PeakRecord {
  struct Refusal {
    std::string device;
    Resource resource;
    model::Usage usage;
  };

  std::uint32_t job = 0;  // its number in a JobIndex
  model::Finished head;
  std::vector<std::pair<std::string, PerResource<Count>>> peaks;
  std::vector<Refusal> refusals;
};

}  // namespace rdmacg::cli
