#include "daemon/devices/table_watch.h"

#include "daemon/devices/table_filler.h"
#include "daemon/io/log.h"
#include "policy/writer.h"

namespace rdmacg::daemon {

TableWatch::TableWatch(DeviceList& devices, const host::Hierarchy& hierarchy, std::string state_dir)
    : devices_(devices),
      state_dir_(std::move(state_dir)),
      ceilings_(store::read_ceilings(state_dir_)),
      unmetered_(hierarchy) {}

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

// One that a capacity covers has done its work. The driver takes a few entries that nobody can count.
std::optional<Count> TableWatch::ceiling_of(const Device& device, Resource table) const {
  const auto known = ceilings_.find(device.name);
  if (known == ceilings_.end() || !device.traits || known->second.firmware != device.traits->firmware)
    return std::nullopt;
  constexpr Count kUncounted = 4;
  const std::optional<Count> ceiling = known->second.of[table];
  const std::optional<Count> capacity = device.table_size(table);
  return ceiling && capacity && model::is_full(*ceiling + kUncounted, *capacity) ? std::nullopt : ceiling;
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
void TableWatch::note_refusal(const Device& device, Resource table, Count used, causes::Proof proof) {
  if (proof == causes::Proof::none || !policy::can_have_capacity(table)) return;
  warned_.emplace(device.id, table);
  if (ceiling_of(device, table) < used) set_ceiling(device, table, used);
  const std::optional<store::FoundSize> known = device.found[table];
  if (proof == causes::Proof::errno_alone || (known && known->size >= used)) return;
  Clock::time_point& next = next_tries_[{device.id, table}];
  if (Clock::now() < next) return;
  next = Clock::now() + std::chrono::seconds(1);
  if (proof == causes::Proof::firmware_on_small) return learn(device, table, used);
  // Else any user could shrink every share on the node, by asking for one object that is too large.
  worker_.post([name = device.name, table] { return is_table_full(name, table); },
               [this, &device, table, used](bool is_full) {
                 if (is_full) learn(device, table, used);
               });
}

// Under a reserve, use can never pass a size that is too low. Large objects may have used up the firmware's memory, or
// another function of the adapter may have had a part of the table.
bool TableWatch::may_be_too_low(const Device& device, Resource table, Count size) const {
  const auto bus_of = [](const Device& each) {
    const std::string address = each.traits.value_or(host::DeviceTraits()).bus_address;
    return address.substr(0, address.rfind(':'));
  };
  return !peaks_of_ || std::ranges::any_of(peaks_of_(table), [&](const auto& entry) {
    const auto& [each, peak] = entry;
    const bool is_sibling = each != &device && bus_of(*each) == bus_of(device);
    return (each->model == device.model && !model::is_full(size, peak)) || (is_sibling && peak > size / 50);
  });
}

void TableWatch::learn(const Device& device, Resource table, Count size) {
  const std::optional<store::FoundSize> known = device.found[table];
  if (known && (known->size >= size || known->from == model::CapacityFrom::measured)) return;
  if (may_be_too_low(device, table, size)) return;
  log(LOG_NOTICE,
      fmt::format("the firmware of {} has run out at {} {}, so that is its capacity unless the policy has one",
                  device.name, size, key_of(table)));
  devices_.set_found_size(device, table, {{size, model::CapacityFrom::learned}});
}

void TableWatch::review(const Device& device, Resource table, Count used) {
  // The sample may be older than the size.
  const Device& now = *devices_.by_id(device.id);
  if (const auto found = now.found[table]; found && !model::is_full(found->size, used)) {
    log(LOG_NOTICE,
        fmt::format("{} now holds {} {}, so {} was not its size", now.name, used, key_of(table), found->size));
    devices_.set_found_size(now, table, std::nullopt);
  }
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
