#pragma once

#include "daemon/events/recorder.h"
#include "daemon/meters/meter.h"
#include "daemon/meters/rdma_controller.h"

namespace rdmacg::daemon {

// What a meter is handed.
struct MeterParts {
  const std::string& runtime_dir;
  const host::Hierarchy& hierarchy;
  DeviceList& devices;
  GroupTree& tree;
  const RdmaController& controller;
  Recorder& recorder;
};

}  // namespace rdmacg::daemon
