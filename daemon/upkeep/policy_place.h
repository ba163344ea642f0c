#pragma once

#include "policy/reader.h"

namespace rdmacg::daemon {

struct PolicyPlace {
  std::string path;
  policy::IfMissing if_missing;
  std::string state_dir;  // for a copy of the last good policy
};

}  // namespace rdmacg::daemon
