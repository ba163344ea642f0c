#pragma once

#include "daemon/events/recorder.h"
#include "daemon/meters/meter.h"

namespace rdmacg::daemon {

// What a meter of processes is handed.
struct MeterParts {
  const std::string& runtime_dir;
  const host::Hierarchy& hierarchy;
  DeviceList& devices;
  GroupTree& tree;
  const Backstop& backstop;
  Recorder& recorder;
};

}  // namespace rdmacg::daemon
