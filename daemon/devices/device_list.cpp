#include "daemon/devices/device_list.h"

#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "base/files.h"
#include "base/text.h"
#include "daemon/io/log.h"
#include "host/own_devices.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

// The kernel's own uevents, which need no udev.
Fd open_announcements() {
  Fd fd(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT));
  const sockaddr_nl address{.nl_family = AF_NETLINK, .nl_groups = 1};
  if (!fd || bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot watch for devices");
  }
  return fd;
}

// Whether the number belongs to ib_uverbs. A device that our sysfs hides has one, and is not listed.
// The first 32 devices share their major number with the management devices. The others have one of their own.
bool is_verbs_number(dev_t number) {
  constexpr unsigned kSharedMajor = 231;
  constexpr unsigned kFirstMinor = 192;
  if (major(number) == kSharedMajor) return minor(number) >= kFirstMinor && minor(number) < kFirstMinor + 32;
  const std::string drivers = read_value("/proc/devices");
  const std::string wanted = fmt::format("{} infiniband_verbs", major(number));
  return std::ranges::any_of(split(drivers, "\n"), [&](std::string_view line) { return trimmed(line) == wanted; });
}

std::string trouble_text(const Device& device) {
  return fmt::format("cannot ask {} for the sizes of its tables, so a share of one limits nothing for now: {}",
                     device.name, device.problem);
}

}  // namespace

DeviceList::DeviceList(store::StateLog& state, const store::SavedState& saved, std::vector<policy::DeviceRule> rules,
                       std::string state_dir)
    : state_(state),
      rules_(std::move(rules)),
      state_dir_(std::move(state_dir)),
      found_(store::read_capacities(state_dir_)),
      announcements_(open_announcements()),
      source_(Source::on_io(announcements_.get(), EPOLLIN, [this] { read_announcements(); })),
      retry_(Source::timer([this] { query_unanswered(); })) {
  for (const auto& [id, device] : saved.devices) {
    on_change(devices_.emplace_back(Device{
        .id = id, .name = device.name, .identity = device.identity, .tables = device.tables, .model = device.model}));
  }
  refresh();
}

const Device* DeviceList::by_id(std::uint32_t id) const {
  const auto found = std::ranges::lower_bound(devices_, id, {}, &Device::id);
  return found != devices_.end() && found->id == id ? &*found : nullptr;
}

std::vector<const Device*> DeviceList::listed() const {
  std::vector<const Device*> found;
  for (const Device& device : devices_) {
    if (device.listed) found.push_back(&device);
  }
  std::ranges::sort(found, {}, &Device::name);
  return found;
}

std::set<dev_t> DeviceList::numbers() const {
  std::set<dev_t> numbers;
  for (const Device* device : listed()) numbers.insert(device->identity.number);
  return numbers;
}

const Device* DeviceList::by_number(dev_t number) {
  const auto find_listed = [&] {
    return std::ranges::find_if(devices_,
                                [&](const Device& each) { return each.listed && each.identity.number == number; });
  };
  read_announcements();  // the number may have passed to another device just now
  if (find_listed() == devices_.end()) refresh();
  if (const auto found = find_listed(); found != devices_.end()) return &*found;
  if (!is_verbs_number(number)) return nullptr;
  return &named(name_by_number(number));
}

const Device* DeviceList::by_node(const std::string& node) const {
  const auto found =
      std::ranges::find_if(devices_, [&](const Device& each) { return each.listed && each.node == node; });
  return found != devices_.end() ? &*found : &no_device();
}

const Device& DeviceList::named(const std::string& name) {
  const auto known = std::ranges::find(devices_, name, &Device::name);
  return known != devices_.end() ? *known : add(name, {});
}

std::string DeviceList::name_by_number(dev_t number) { return fmt::format("char-{}-{}", major(number), minor(number)); }

void DeviceList::read_announcements() {
  bool concerns_us = false;
  for (std::array<char, 512> message{};; message = {}) {
    if (recv(announcements_.get(), message.data(), message.size() - 1, 0) < 0) {
      if (errno != ENOBUFS) break;
      concerns_us = true;  // some were lost
    }
    concerns_us |= contains(message.data(), "infiniband");
    if (std::string_view(message.data()) == "add@/devices/virtual/misc/rdma_cm") ++version_;
  }
  if (concerns_us) refresh();
}

Device& DeviceList::add(std::string name, host::DeviceIdentity identity) {
  const std::uint32_t id = devices_.empty() ? 0 : devices_.back().id + 1;
  on_change(devices_.emplace_back(Device{id, std::move(name), identity}));
  return devices_.back();
}

void DeviceList::set_rules(std::vector<policy::DeviceRule> rules) {
  rules_ = std::move(rules);
  for (Device& device : devices_) {
    if (policy::merge_for(rules_, device.name) != device.rule) on_change(device);
  }
}

void DeviceList::set_found_size(const Device& like, Resource table, std::optional<store::FoundSize> size) {
  if (like.model.empty()) return;
  found_[like.model][table] = size;
  for (Device& device : devices_) {
    if (device.model == like.model) on_change(device);
  }
  disk_.post([folder = state_dir_, all = found_] { return store::write_capacities(folder, all); },
             [](const Result<>& written) {
               if (!written) log(LOG_WARNING, written.error());
             });
}

bool DeviceList::set_outside_use(std::uint32_t id, const PerResource<Count>& use) {
  return std::exchange(std::ranges::find(devices_, id, &Device::id)->outside_use, use) != use;
}

void DeviceList::on_change(Device& device) {
  device.rule = policy::merge_for(rules_, device.name);
  device.is_elsewhere = device.listed && host::is_in_other_namespace(device.name);
  if (device.listed && !device.is_elsewhere) device.model = host::model_of(device.name);
  device.found = found_.contains(device.model) ? found_.at(device.model) : store::FoundSizes();
  ++version_;
  state_.put(store::SavedDevice{device.id, device.name, device.identity, device.tables, device.model});
}

void DeviceList::refresh() {
  std::vector<host::DeviceNode> nodes = host::list_devices();
  // First the devices that we know, whatever they are called now. Only then are the names left over a guide.
  for (Device& device : devices_) {
    const auto node = std::ranges::find(nodes, device.identity, &host::DeviceNode::identity);
    const bool listed = node != nodes.end();
    const bool renamed = listed && node->name != device.name;
    if (renamed) log(LOG_INFO, fmt::format("{} is now called {}", std::exchange(device.name, node->name), node->name));
    if (std::exchange(device.listed, listed) != listed || renamed) on_change(device);
    if (listed) device.node = node->node;
    if (listed) nodes.erase(node);
    if (!listed) unanswered_.erase(device.id);
    if (listed && !device.traits) unanswered_.insert(device.id);
  }
  for (const host::DeviceNode& node : nodes) {
    const auto returned =
        std::ranges::find_if(devices_, [&](const Device& each) { return !each.listed && each.name == node.name; });
    Device& device = returned != devices_.end() ? *returned : add(node.name, node.identity);
    device.identity = node.identity;
    device.node = node.node;
    device.listed = true;
    on_change(device);
    // It may have new firmware, unless it has only moved. Until it answers, the old sizes hold.
    if (!device.is_elsewhere || !device.traits) unanswered_.insert(device.id);
    retry_delay_ = {};
  }
  if (!unanswered_.empty()) retry_.fire_within(retry_delay_);
}

void DeviceList::query_unanswered() {
  if (queries_ != 0) return;
  for (Device& device : devices_) {
    if (!unanswered_.contains(device.id)) continue;
    ++queries_;
    worker_.post(
        [node = host::DeviceNode{device.identity, device.name, device.node}] {
          return host::is_in_other_namespace(node.name) ? host::query_through_holder(node)
                                                        : host::query_device(node.name);
        },
        [this, &device](const Result<host::DeviceAnswer>& answer) { on_answer(device, answer); });
  }
}

void DeviceList::on_answer(Device& device, const Result<host::DeviceAnswer>& answer) {
  if (answer) {
    device.traits = answer->traits;
    unanswered_.erase(device.id);
    device.problem.clear();
    if (std::exchange(device.tables, answer->tables) != answer->tables) on_change(device);
  } else if (std::exchange(device.problem, answer.error()).empty() && !device.tables && device.listed &&
             !device.is_elsewhere) {
    log(LOG_WARNING, trouble_text(device));
  }
  if (--queries_ != 0) return;
  retry_delay_ = std::clamp<Clock::duration>(2 * retry_delay_, 100ms, 30s);
  if (!unanswered_.empty()) retry_.fire_within(retry_delay_);
  waiters_.release();
}

void DeviceList::note_opened(const Device& device) {
  if (device.is_elsewhere && unanswered_.contains(device.id)) retry_.fire_within(retry_delay_ = 100ms);
}

void DeviceList::when_queried(Source::Callback callback) {
  // Asking one that is elsewhere takes a look at every process.
  if (std::ranges::all_of(unanswered_, [&](std::uint32_t id) { return by_id(id)->is_elsewhere; })) return callback();
  waiters_.add(std::move(callback));
  query_unanswered();
}

std::vector<model::Trouble> DeviceList::troubles() const {
  std::vector<model::Trouble> troubles;
  for (const Device* device : listed()) {
    for (const Resource table : kResources) {
      if (!device->tables || !device->rule.reserve[table]) continue;
      const std::string name =
          fmt::format("the reserve of {} on {}, at {},", key_of(table), device->name, device->rule.source);
      if (!device->table_size(table)) {
        troubles.push_back(
            {"reserve", name + " does nothing, because the size of that table is unknown", "give it a \"capacity\""});
      } else if (device->unreserved(table) == Count{0}) {
        troubles.push_back(
            {"reserve", name + " leaves nothing for jobs", "lower it; a reserve is what jobs must leave free"});
      } else if (device->driver() == "mlx5" && table == Resource::qp &&
                 device->capacity_from(table) == model::CapacityFrom::advertised) {
        troubles.push_back({"reserve", name + " may protect nothing, because mlx5 advertises more than it gives",
                            "on an idle node, run rdmactl devices --measure"});
      }
    }
    if (device->driver() == "mlx5" && device->split(Resource::qp) && !device->rule.reserve[Resource::qp] &&
        device->capacity_from(Resource::qp) == model::CapacityFrom::advertised) {
      troubles.push_back(
          {"guarantee",
           fmt::format("the guarantee on {} may not hold, because mlx5 advertises more than it gives", device->name),
           "on an idle node, run rdmactl devices --measure"});
    }
    if (device->tables || device->problem.empty() || device->is_elsewhere) continue;
    troubles.push_back({"devices", trouble_text(*device), "see that ibv_devinfo works; rdmacgd keeps trying"});
  }
  for (const policy::DeviceRule& rule : rules_) {
    if (std::ranges::any_of(listed(), [&](const Device* each) { return glob_matches(rule.device, each->name); }))
      continue;
    troubles.push_back({"policy",
                        fmt::format("the entry of \"devices\" at {}: no device matches {}", rule.source, rule.device),
                        "if one should, compare it with the names in rdma link"});
  }
  return troubles;
}

}  // namespace rdmacg::daemon
