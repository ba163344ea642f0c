// `rdmacgd --disable` and `--enable`: the off switch for a daemon that is gone or does not answer.
#pragma once

#include "daemon/options.h"

namespace rdmacg::daemon {

// Goes on after a step that fails, and returns what went wrong.
std::vector<std::string> switch_without_daemon(const Options& options, bool is_disabled);

}  // namespace rdmacg::daemon
