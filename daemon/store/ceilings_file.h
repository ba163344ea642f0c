// ceilings.json: where each device has refused before its table was full. Unlike the state log it outlasts a reboot.
#pragma once

#include <map>

#include "base/result.h"
#include "protocol/resource.h"

namespace rdmacg::store {

struct Ceilings {
  std::string firmware;  // they say nothing of another version
  PerResource<std::optional<Count>> of;
};

using CeilingsByDevice = std::map<std::string, Ceilings>;

// Empty if the file is missing or damaged: it holds only hints, which the next refusal gives again.
CeilingsByDevice read_ceilings(const std::string& state_dir);
Result<> write_ceilings(const std::string& state_dir, const CeilingsByDevice& ceilings);

}  // namespace rdmacg::store
