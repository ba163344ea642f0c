// capacities.json: the real sizes of tables, as they were measured or as the firmware has shown them.
#pragma once

#include "base/result.h"
#include "model/device_use.h"

namespace rdmacg::store {

struct FoundSize {
  Count size = 0;
  model::CapacityFrom from = model::CapacityFrom::advertised;
};

using FoundSizes = PerResource<std::optional<FoundSize>>;
using SizesByModel = std::map<std::string, FoundSizes>;  // see host::model_of

// Empty if the file is missing or damaged. The advertised sizes then hold, which refuse nobody wrongly.
SizesByModel read_capacities(const std::string& state_dir);
Result<> write_capacities(const std::string& state_dir, const SizesByModel& sizes);

}  // namespace rdmacg::store
