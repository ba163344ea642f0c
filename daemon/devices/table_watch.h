// How full the devices' tables are, and where a device has been seen to refuse.
#pragma once

#include <set>

#include "daemon/devices/unmetered.h"
#include "daemon/io/worker.h"
#include "daemon/store/ceilings_file.h"

namespace rdmacg::daemon {

class TableWatch {
 public:
  TableWatch(const host::Hierarchy& hierarchy, std::string state_dir);

  // Answers come in the order of the questions.
  void count(const std::shared_ptr<const DeviceCount>& count, std::function<void(model::DeviceUse)> done);
  // Is told of each answer, whoever asked.
  void on_each_count(std::function<void(const Device&, const model::DeviceUse&)> listener) {
    listener_ = std::move(listener);
  }
  // For other questions about a device that can block. They take their turn with those of count().
  [[nodiscard]] Worker& worker() { return worker_; }

  // The device has refused at this use. That only ever leads to warnings.
  void note_ceiling(const Device& device, Resource table, Count used);
  // Warns once each time that the use nears a ceiling, and forgets one that it has passed.
  void review(const Device& device, Resource table, Count used);

 private:
  [[nodiscard]] std::optional<Count> ceiling_of(const Device& device, Resource table) const;
  void set_ceiling(const Device& device, Resource table, std::optional<Count> ceiling);

  std::string state_dir_;
  store::CeilingsByDevice ceilings_;
  std::set<std::pair<std::uint32_t, Resource>> warned_;
  std::function<void(const Device&, const model::DeviceUse&)> listener_;
  UnmeteredCounter unmetered_;  // the worker's
  Worker worker_;
};

}  // namespace rdmacg::daemon
