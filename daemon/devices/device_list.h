// The devices, kept in step with the kernel. Their table sizes are asked for on a thread, until they answer.
#pragma once

#include <deque>

#include "daemon/devices/device.h"
#include "daemon/io/waiters.h"
#include "daemon/io/worker.h"
#include "daemon/store/state_log.h"

namespace rdmacg::daemon {

class DeviceList {
 public:
  DeviceList(store::StateLog& state, const store::SavedState& saved, std::vector<policy::DeviceRule> rules,
             std::string state_dir);

  // Devices are never destroyed, so pointers to them stay valid.
  [[nodiscard]] const std::deque<Device>& all() const { return devices_; }
  [[nodiscard]] const Device* by_id(std::uint32_t id) const;
  // In the order of their names.
  [[nodiscard]] std::vector<const Device*> listed() const;
  [[nodiscard]] std::set<dev_t> numbers() const;

  // Null if the number is not an RDMA device's. One that our sysfs hides is named after it.
  const Device* by_number(dev_t number);
  // For a name such as uverbs0, and else no_device().
  [[nodiscard]] const Device* by_node(const std::string& node) const;
  // It is made, and not listed, if there is none.
  const Device& named(const std::string& name);
  static std::string name_by_number(dev_t number);

  // Rises with each change that can alter a limit: a device comes, goes, is renamed or answers.
  // And when rdma_cm comes, since the kernel meter can hook only what is there.
  [[nodiscard]] std::uint64_t version() const { return version_; }

  void refresh();
  void set_rules(std::vector<policy::DeviceRule> rules);
  // Keeps it for every device of that one's model. An empty size is forgotten.
  void set_found_size(const Device& like, Resource table, std::optional<store::FoundSize> size);
  // Calls back once those sizes are on disk.
  void when_saved(Source::Callback done) { disk_.when_done(std::move(done)); }
  // Returns whether it has changed. That alters only the root's limits, so the version stays.
  bool set_outside_use(std::uint32_t id, const PerResource<Count>& use);

  // A device in another network namespace can be asked only while it is open.
  void note_opened(const Device& device);
  // Asks the devices that have not answered again, and calls back when they have tried to, or after a second.
  void when_queried(Source::Callback callback);

  [[nodiscard]] std::vector<model::Trouble> troubles() const;

 private:
  void read_announcements();
  Device& add(std::string name, host::DeviceIdentity identity);
  void on_change(Device& device);
  void query_unanswered();
  void on_answer(Device& device, const Result<host::DeviceAnswer>& answer);

  store::StateLog& state_;
  std::vector<policy::DeviceRule> rules_;
  std::string state_dir_;
  store::SizesByModel found_;
  std::deque<Device> devices_;
  std::uint64_t version_ = 0;
  std::set<std::uint32_t> unanswered_;
  std::size_t queries_ = 0;  // under way
  Clock::duration retry_delay_{};
  Waiters waiters_{std::chrono::seconds(1)};
  Fd announcements_;
  Source source_;
  Source retry_;
  Worker worker_;
  Worker disk_;
};

}  // namespace rdmacg::daemon
