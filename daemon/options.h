#pragma once

#include "daemon/store/retention.h"
#include "policy/reader.h"

namespace rdmacg::daemon {

struct Options {
  std::string policy_path;
  policy::IfMissing if_policy_missing;
  std::string runtime_dir;
  std::string state_dir;
  store::Retention retention;
};

// The error is the exit status, after help or a complaint has been printed.
tl::expected<Options, int> parse_options(int argc, char** argv);

}  // namespace rdmacg::daemon
