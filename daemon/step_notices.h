// Wakes the Slurm plugin in a step that has been refused, so that it can say why while the step runs.
#pragma once

#include "daemon/events/recorder.h"

namespace rdmacg::daemon {

Recorder::Follower step_notices(std::string runtime_dir);

}  // namespace rdmacg::daemon
