// The table of methods: who may call each, with which parameters, and what it is handed.
#pragma once

#include "daemon/events/recorder.h"
#include "daemon/meters/rdma_controller.h"
#include "daemon/upkeep/off_switch.h"
#include "daemon/upkeep/policy_keeper.h"
#include "daemon/upkeep/reserves.h"

namespace rdmacg::daemon {

// What the methods need between them. Each gets only its own part.
struct ControlParts {
  const host::Hierarchy& hierarchy;
  DeviceList& devices;
  GroupTree& tree;
  Meter& meter;
  const RdmaController& controller;
  TableWatch& tables;
  const Timelines& timelines;
  Recorder& recorder;
  store::History& history;
  const store::StateLog& state;
  Upkeep& upkeep;
  PolicyKeeper& policy;
  Reserves& reserves;
  OffSwitch& off_switch;
  Worker& worker;
  const std::string& runtime_dir;
};

// Serves control.sock.
class Control {
 public:
  explicit Control(const ControlParts& parts);
  Control(const Control&) = delete;
  Control& operator=(const Control&) = delete;
  ~Control();

  void listen(Fd socket);

 private:
  class Methods;

  std::unique_ptr<Methods> methods_;
};

}  // namespace rdmacg::daemon
