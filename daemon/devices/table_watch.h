// How full the devices' tables are, and where a device has been seen to refuse.
#pragma once

#include <set>

#include "causes/findings.h"
#include "daemon/devices/device_list.h"
#include "daemon/devices/unmetered.h"
#include "daemon/io/worker.h"
#include "daemon/store/ceilings_file.h"

namespace rdmacg::daemon {

class TableWatch {
 public:
  TableWatch(DeviceList& devices, const host::Hierarchy& hierarchy, std::string state_dir);

  // Answers come in the order of the questions.
  void count(const std::shared_ptr<const DeviceCount>& count, std::function<void(model::DeviceUse)> done);
  // Is told of each answer, whoever asked.
  void on_each_count(std::function<void(const Device&, const model::DeviceUse&)> listener) {
    listener_ = std::move(listener);
  }
  // The most that processes have held of a table, on each listed device. No size is learned without it.
  using Peaks = std::map<const Device*, Count>;
  void read_peaks_with(std::function<Peaks(Resource)> peaks_of) { peaks_of_ = std::move(peaks_of); }
  // For other questions about a device that can block. They take their turn with those of count().
  [[nodiscard]] Worker& worker() { return worker_; }

  // The device has refused at this use. The firmware's word makes that its capacity. An errno makes it a ceiling, which
  // only ever leads to warnings.
  void note_refusal(const Device& device, Resource table, Count used, causes::Proof proof);
  // Warns once each time that the use nears a ceiling. Forgets a ceiling or a size that the use has passed.
  void review(const Device& device, Resource table, Count used);

 private:
  [[nodiscard]] std::optional<Count> ceiling_of(const Device& device, Resource table) const;
  void set_ceiling(const Device& device, Resource table, std::optional<Count> ceiling);
  [[nodiscard]] bool may_be_too_low(const Device& device, Resource table, Count size) const;
  void learn(const Device& device, Resource table, Count size);

  DeviceList& devices_;
  std::string state_dir_;
  store::CeilingsByDevice ceilings_;
  std::set<std::pair<std::uint32_t, Resource>> warned_;
  std::function<Peaks(Resource)> peaks_of_;
  std::map<std::pair<std::uint32_t, Resource>, Clock::time_point> next_tries_;  // to learn a size
  std::function<void(const Device&, const model::DeviceUse&)> listener_;
  UnmeteredCounter unmetered_;  // the worker's
  Worker worker_;
};

}  // namespace rdmacg::daemon
