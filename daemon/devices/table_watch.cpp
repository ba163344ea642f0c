#include "daemon/devices/table_watch.h"

#include "daemon/io/log.h"
#include "policy/writer.h"

namespace rdmacg::daemon {

TableWatch::TableWatch(const host::Hierarchy& hierarchy, std::string state_dir)
    : state_dir_(std::move(state_dir)), ceilings_(store::read_ceilings(state_dir_)), unmetered_(hierarchy) {}

void TableWatch::count(const std::shared_ptr<const DeviceCount>& count, std::function<void(model::DeviceUse)> done) {
  worker_.post([this, count] { return device_use(*count, unmetered_.update(*count)); },
               [this, count = count, done = std::move(done)](model::DeviceUse use) {
                 for (const Resource table : kResources) {
                   review(count->device, table, use.tables[table].used);
                   use.tables[table].ceiling = ceiling_of(count->device, table);
                 }
                 if (listener_) listener_(count->device, use);
                 done(std::move(use));
               });
}

// One that the policy's capacity covers has done its work.
std::optional<Count> TableWatch::ceiling_of(const Device& device, Resource table) const {
  const auto known = ceilings_.find(device.name);
  if (known == ceilings_.end() || !device.traits || known->second.firmware != device.traits->firmware)
    return std::nullopt;
  const std::optional<Count> ceiling = known->second.of[table];
  const std::optional<Count> capacity = device.table_size(table);
  return ceiling && capacity && model::is_full(*ceiling, *capacity) ? std::nullopt : ceiling;
}

void TableWatch::set_ceiling(const Device& device, Resource table, std::optional<Count> ceiling) {
  if (!device.traits) return;
  store::Ceilings& known = ceilings_[device.name];
  if (known.firmware != device.traits->firmware) known = {device.traits->firmware};
  known.of[table] = ceiling;
  worker_.post([folder = state_dir_, all = ceilings_] { return store::write_ceilings(folder, all); },
               [](const Result<>& written) {
                 if (!written) log(LOG_WARNING, written.error());
               });
}

// The highest is kept: a refusal at a lower use may have had another cause.
void TableWatch::note_ceiling(const Device& device, Resource table, Count used) {
  warned_.emplace(device.id, table);
  if (!policy::can_have_capacity(table) || ceiling_of(device, table) >= used) return;
  set_ceiling(device, table, used);
}

void TableWatch::review(const Device& device, Resource table, Count used) {
  const std::optional<Count> ceiling = ceiling_of(device, table);
  if (!ceiling) return;
  if (!model::is_full(*ceiling, used)) {
    log(LOG_INFO,
        fmt::format("{} now holds {} {}, so {} was not its ceiling", device.name, used, key_of(table), *ceiling));
    set_ceiling(device, table, std::nullopt);
  } else if (used < *ceiling - *ceiling / 5) {
    warned_.erase({device.id, table});
  } else if (model::is_nearly_full(used, *ceiling) && warned_.emplace(device.id, table).second) {
    log(LOG_WARNING,
        fmt::format("{} holds {} {}, and has refused at {}; if that is its real size, put this in the policy: {}",
                    device.name, used, key_of(table), *ceiling, policy::capacity_line(device.name, table, *ceiling)));
  }
}

}  // namespace rdmacg::daemon
