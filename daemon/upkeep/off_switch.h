// `rdmactl disable` and `enable`. A file in the state folder carries the setting across reboots.
#pragma once

#include "daemon/io/worker.h"
#include "daemon/upkeep/upkeep.h"

namespace rdmacg::daemon {

// The flag in the runtime folder counts too, since the disk may have been full.
bool was_left_disabled(const std::string& runtime_dir, const std::string& state_dir);
Result<> store_disabled(const std::string& state_dir, bool is_disabled);

class OffSwitch {
 public:
  OffSwitch(std::string state_dir, GroupTree& tree, Upkeep& upkeep);

  // Calls back once it holds for every group. An error says that it will not outlast a reboot.
  void set(bool is_disabled, const std::function<void(Result<>)>& done);
  // The switch can be thrown without us, while we do not answer.
  void follow_file();

  [[nodiscard]] std::vector<model::Trouble> troubles() const;

 private:
  const std::string state_dir_;
  GroupTree& tree_;
  Upkeep& upkeep_;
  bool is_on_disk_;  // as we last knew it
  std::size_t writes_ = 0;
  std::string problem_;
  std::optional<Worker> worker_;
};

}  // namespace rdmacg::daemon
