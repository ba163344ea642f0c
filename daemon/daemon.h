// Builds the parts in the order in which they depend on each other, and hands each what it needs.
#pragma once

#include "daemon/control/methods.h"
#include "daemon/groups/cgroupfs.h"
#include "daemon/meters/main/main_meter.h"
#include "daemon/options.h"
#include "daemon/runtime_folder.h"
#include "daemon/upkeep/sampler.h"

namespace rdmacg::daemon {

class Daemon {
 public:
  // Has adopted every running job when it returns. Throws if it cannot start.
  Daemon(const Options& options, LoadedPolicy policy, host::Hierarchy hierarchy);

  void reload() {
    policy_.reload([](const Result<bool>& /*logged*/) {});
  }
  [[nodiscard]] std::string summary() const;
  // The loop was stopped because the runtime folder has gone, and only a new daemon can make it again.
  [[nodiscard]] bool must_restart() const { return must_restart_; }

 private:
  // The last daemon's state is needed only while the parts are being built.
  Daemon(const Options& options, LoadedPolicy policy, host::Hierarchy hierarchy, store::SavedState&& saved);

  void listen();
  void check_runtime_folder();

  // Saves what the parts put as they are destroyed.
  struct SavingStateLog : store::StateLog {
    using StateLog::StateLog;
    ~SavingStateLog();

    std::string hand_over_to;
  };

  const std::string handed_over_state_;
  const host::Hierarchy hierarchy_;
  RuntimeFolder runtime_;
  SavingStateLog state_;
  store::History history_;
  DeviceList devices_;
  Cgroupfs cgroups_;
  GroupTree tree_;
  Worker kernel_worker_;  // for questions that the kernel is slow to answer
  TableWatch tables_;
  Timelines timelines_;
  Recorder recorder_;
  RdmaController controller_;
  MainMeter meter_;
  Upkeep upkeep_;
  Sampler sampler_;
  Reserves reserves_;
  OffSwitch off_switch_;
  PolicyKeeper policy_;
  Control control_;
  Source runtime_notices_;
  Source runtime_check_;
  AfterEachTurn flush_state_;
  bool must_restart_ = false;
};

}  // namespace rdmacg::daemon
