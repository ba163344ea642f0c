// The lock on the process's connection to the daemon.
#pragma once

#include <optional>

#include "shim/sys.h"

namespace rdmacg::shim {

// One thread talks at a time. Its signals are blocked meanwhile, so that no handler can re-enter the
// shim or jump out with the lock held. A thread that is still waiting for its turn takes signals as usual.
class Turn {
 public:
  Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  [[nodiscard]] int pid() const { return pid_; }

  // Whether ending the turn would let a signal through.
  [[nodiscard]] bool holds_back_a_signal() const;

 private:
  std::optional<BlockSignals> blocked_;
  int pid_ = 0;
};

}  // namespace rdmacg::shim
