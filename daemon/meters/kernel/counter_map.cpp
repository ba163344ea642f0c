#include "daemon/meters/kernel/counter_map.h"

#include <algorithm>

#include "base/text.h"
#include "daemon/groups/reports.h"
#include "daemon/meters/kernel/units.h"

namespace rdmacg::daemon {

using loader::atomically;

namespace {

// Until this has succeeded, the programs may free the counter and use its slot for another.
bool claim_counter(bpf::Counter& counter) {
  auto refs = atomically(counter.refs);
  const auto is_cgroups = [&] {
    return counter.is_listed != 0 && counter.device != 0 && counter.cgroup != bpf::kTrialCgroup;
  };
  if (!is_cgroups()) return false;
  for (__s64 before = refs; before > 0;) {
    if (!refs.compare_exchange_weak(before, before | bpf::kDaemonsRef)) continue;
    if (is_cgroups()) return true;
    refs &= ~bpf::kDaemonsRef;
    break;
  }
  return false;
}

}  // namespace

CounterMap::CounterMap(const Loaded& loaded, DeviceList& devices, GroupTree& tree,
                       std::function<void(const Binding&)> on_bound)
    : loaded_(loaded), devices_(devices), tree_(tree), on_bound_(std::move(on_bound)) {
  bpf::Shared& shared = loaded_.shared();
  for (std::size_t word = 0; word < std::size(shared.counter_slots); ++word) {
    atomically(shared.changed_counters[word]) |= atomically(shared.counter_slots[word]);
  }
}

CounterMap::~CounterMap() {
  while (!bindings_.empty()) unbind(bindings_.begin()->first);
}

void CounterMap::take_news() {
  loader::take_bits(loaded_.shared().changed_counters, [&](std::uint32_t slot) {
    if (leaving_.contains(slot) && atomically(loaded_.counter(slot).accounts) == 0) return;
    if (bind(slot) != nullptr) tell_tree(bindings_.at(slot));
  });
}

void CounterMap::tell_tree(Binding& binding) {
  bpf::Counter& counter = loaded_.counter(binding.slot);
  const Group& group = *binding.group;
  const std::uint64_t opened = atomically(counter.opened);
  const bool is_open = atomically(counter.accounts) > 0;
  if (std::exchange(binding.opened, opened) != opened) {
    for (const uid_t user : {counter.first_uid, counter.last_uid})
      tree_.note_user(group, user, loaded_.wall_time_of(counter.first_opened));
    follow_cpusets(group);
    devices_.note_opened(*binding.device);
  }
  if (std::exchange(binding.is_open, is_open) == is_open) return;
  is_open ? tree_.context_opened(group, counter.last_uid) : tree_.context_closed(group);
}

// A cpuset in another hierarchy changes without a word to us. The root is left to a reload, whose passes keep an order.
void CounterMap::follow_cpusets(const Group& group) {
  for (const Group* each = &group; each->parent != nullptr && tree_.rulebook()->follows_cpusets();
       each = each->parent) {
    tree_.recount_cpus(*each);
    for (const Binding* binding : of(*each)) on_bound_(*binding);
  }
}

void CounterMap::note_users() {
  for (const bpf::Account& account : loaded_.tables.accounts()) {
    const Binding* leaf = account.is_open != 0 ? at(account.leaf) : nullptr;
    if (leaf != nullptr && !leaf->group->users.contains(account.uid)) {
      tree_.note_user(*leaf->group, account.uid, wall_time());
    }
  }
}

// The device may have gone while no daemon ran, and another have taken its number.
const Device* CounterMap::device_of(const bpf::Counter& root) {
  if (root.device == bpf::kNoDevice) return &no_device();
  const dev_t number = number_of(root.device);
  const bool has_inode = root.device >> 32 != 0;
  devices_.refresh();
  for (const Device& device : devices_.all()) {
    if (has_inode ? kernel_device(device.identity) == root.device : device.listed && device.identity.number == number) {
      return &device;
    }
  }
  return &devices_.named(root.name[0] != 0 ? from_array(root.name) : DeviceList::name_by_number(number));
}

const CounterMap::Binding* CounterMap::bind(std::uint32_t slot) {
  if (const Binding* known = at(slot)) return known;
  bpf::Counter& counter = loaded_.counter(slot);
  if (slot == 0 || !claim_counter(counter)) return nullptr;
  const Binding* parent = bind(counter.parent);
  if (parent == nullptr && counter.parent != 0) {
    // Its maker has not yet finished with it.
    atomically(loaded_.shared().changed_counters[slot / 64]) |= __u64{1} << slot % 64;
    return nullptr;
  }
  const Device* device = parent != nullptr ? parent->device : device_of(counter);
  const Group& group = parent == nullptr ? tree_.root()
                                         : tree_.remember(*parent->group, from_array(counter.name),
                                                          {counter.cgroup, counter.root_only != 0});
  leaving_.erase(slot);
  slots_[{group.id, counter.device}] = slot;
  children_.insert({counter.parent, slot});
  const Binding& binding = bindings_[slot] = {slot, &group, device};
  on_bound_(binding);
  return &binding;
}

void CounterMap::unbind(std::uint32_t slot) {
  const Binding binding = bindings_.extract(slot).mapped();
  slots_.erase({binding.group->id, loaded_.counter(slot).device});
  if (binding.is_open) tree_.context_closed(*binding.group);
}

const CounterMap::Binding* CounterMap::at(std::uint32_t slot) const {
  const auto found = bindings_.find(slot);
  return found == bindings_.end() ? nullptr : &found->second;
}

const CounterMap::Binding* CounterMap::current(std::uint32_t slot, std::uint64_t cgroup) {
  const Binding* binding = loaded_.counter(slot).cgroup == cgroup && !leaving_.contains(slot) ? bind(slot) : nullptr;
  return loaded_.counter(slot).cgroup == cgroup ? binding : nullptr;
}

std::vector<const CounterMap::Binding*> CounterMap::of(const Group& group) const {
  std::vector<const Binding*> found;
  for (auto each = slots_.lower_bound({group.id, 0}); each != slots_.end() && each->first.first == group.id; ++each) {
    found.push_back(at(each->second));
  }
  return found;
}

std::vector<std::uint32_t> CounterMap::children_of(std::uint32_t slot) const {
  std::vector<std::uint32_t> found;
  for (auto each = children_.lower_bound({slot, 0}); each != children_.end() && each->first == slot; ++each) {
    found.push_back(each->second);
  }
  return found;
}

const CounterMap::Binding* CounterMap::make(const Group& group, const Device& device, Origins& origins) {
  const std::uint64_t key = kernel_device(device.identity);
  if (const auto known = slots_.find({group.id, key}); known != slots_.end()) return at(known->second);
  const Binding* parent = group.parent == nullptr ? nullptr : make(*group.parent, device, origins);
  if (group.parent != nullptr && parent == nullptr) return nullptr;
  bpf::Shared& shared = loaded_.shared();
  shared.requested = origins.kernel_limits(binding_limits(tree_.rules_of(group), device));
  const std::uint64_t cgroup = parent == nullptr ? shared.root_cgroup : group.cgroup_id;
  const std::uint64_t place =
      (parent == nullptr ? 0 : parent->slot) | (group.part_holder() == &group ? bpf::kIsWhole : 0);
  const bpf::Request made = loaded_.control.run(bpf::kMakeCounter, {cgroup, key, place});
  const auto slot = static_cast<std::uint32_t>(made.out[0]);
  if (slot == 0) return nullptr;
  bpf::Counter& counter = loaded_.counter(slot);
  counter.root_only = group.root_only ? 1 : 0;
  to_bytes(group.name).copy(&counter.name[0], sizeof counter.name - 1);
  return bind(slot);
}

std::set<std::uint64_t> CounterMap::ended_devices() const {
  std::set<std::uint64_t> ended;
  for (const Binding* root : of(tree_.root())) {
    bpf::Counter& counter = loaded_.counter(root->slot);
    const Device& device = *root->device;
    // One that our sysfs hides is never listed.
    const dev_t number = number_of(counter.device);
    const bool is_hidden = device.name == DeviceList::name_by_number(number) && !devices_.numbers().contains(number);
    const bool is_there = is_hidden || (device.listed && kernel_device(device.identity) == counter.device);
    if (!is_there && counter.device != bpf::kNoDevice && atomically(counter.of[bpf::kContexts].held) <= 0)
      ended.insert(counter.device);
  }
  return ended;
}

void CounterMap::let_go(std::uint32_t slot) {
  unbind(slot);
  leaving_[slot] = departures_++;
}

void CounterMap::forget(const Group& group) {
  for (const Binding* binding : of(group)) let_go(binding->slot);
}

void CounterMap::forget_device(std::uint64_t device) {
  std::vector<std::pair<std::size_t, std::uint32_t>> deepest_first;
  for (const auto& [slot, binding] : bindings_) {
    if (loaded_.counter(slot).device == device) deepest_first.emplace_back(binding.group->path.size(), slot);
  }
  std::ranges::sort(deepest_first, std::greater());
  for (const auto& [depth, slot] : deepest_first) let_go(slot);
}

// A counter leaves after those below it.
void CounterMap::free_leaving(std::uint64_t departures) {
  std::map<std::uint64_t, std::uint32_t> in_order;
  for (const auto& [slot, number] : leaving_) {
    if (number < departures) in_order[number] = slot;
  }
  for (const auto& [number, slot] : in_order) {
    const std::uint32_t parent = loaded_.counter(slot).parent;
    if (loaded_.control.run(bpf::kFreeCounter, {slot}).out[0] == 0) continue;
    leaving_.erase(slot);
    children_.erase({parent, slot});
  }
}

}  // namespace rdmacg::daemon
