#include "daemon/meters/kernel/node_map.h"

#include <algorithm>

#include "base/text.h"
#include "daemon/meters/kernel/units.h"

namespace rdmacg::daemon {

using loader::atomically;

NodeMap::NodeMap(const Loaded& loaded, DeviceList& devices, GroupTree& tree,
                 std::function<void(const Binding&)> on_bound)
    : loaded_(loaded), devices_(devices), tree_(tree), on_bound_(std::move(on_bound)) {
  bpf::Shared& shared = loaded_.shared();
  for (std::size_t word = 0; word < std::size(shared.node_slots); ++word) {
    atomically(shared.changed_nodes[word]) |= atomically(shared.node_slots[word]);
  }
}

NodeMap::~NodeMap() {
  while (!bindings_.empty()) unbind(bindings_.begin()->first);
}

void NodeMap::take_news() {
  loader::take_bits(loaded_.shared().changed_nodes, [&](std::uint32_t slot) {
    bpf::Node& node = loaded_.node(slot);
    if (node.device == 0 && atomically(node.refs) > 0) guards_[node.cgroup] = slot;
    if (bind(slot) != nullptr) tell_tree(bindings_.at(slot));
  });
  std::erase_if(unfreed_, [&](std::uint32_t slot) { return loaded_.control.run(bpf::kFreeNode, {slot}).out[0] != 0; });
}

void NodeMap::tell_tree(Binding& binding) {
  bpf::Node& node = loaded_.node(binding.slot);
  const Group& group = *binding.group;
  const std::uint64_t opened = atomically(node.opened);
  const bool is_open = atomically(node.accounts) > 0;
  if (std::exchange(binding.opened, opened) != opened) {
    for (const uid_t user : {node.first_uid, node.last_uid})
      tree_.note_user(group, user, wall_time_of(node.first_opened));
    follow_cpusets(group);
  }
  if (std::exchange(binding.is_open, is_open) == is_open) return;
  is_open ? tree_.context_opened(group, node.last_uid) : tree_.context_closed(group);
}

// A cpuset in another hierarchy changes without a word to us.
void NodeMap::follow_cpusets(const Group& group) {
  for (const Group* each = &group; each != nullptr && tree_.rulebook()->follows_files(); each = each->parent) {
    tree_.recount_cpus(*each);
    for (const Binding* binding : of(*each)) on_bound_(*binding);
  }
}

void NodeMap::note_users() {
  for (const bpf::Account& account : loaded_.tables.accounts()) {
    const Binding* leaf = account.is_open != 0 ? at(account.leaf) : nullptr;
    if (leaf != nullptr && !leaf->group->users.contains(account.uid)) {
      tree_.note_user(*leaf->group, account.uid, wall_time());
    }
  }
}

// The device may have gone while no daemon ran.
const Device* NodeMap::device_of(const bpf::Node& root) {
  const dev_t number = user_number(root.device);
  const Device* gone = nullptr;
  for (const Device& device : devices_.all()) {
    if (device.identity.number == number) gone = &device;
  }
  if (gone != nullptr) devices_.refresh();
  return gone != nullptr && !devices_.numbers().contains(number) ? gone : devices_.by_number(number);
}

const NodeMap::Binding* NodeMap::bind(std::uint32_t slot) {
  bpf::Node& node = loaded_.node(slot);
  if (slot == 0 || atomically(node.refs) <= 0 || node.device == 0 || node.cgroup == bpf::kTrialCgroup) return nullptr;
  // A slot is used again at once when two threads have raced to make one node.
  if (const Binding* known = at(slot); known != nullptr && known->cgroup == node.cgroup) return known;
  unbind(slot);
  const Binding* parent = bind(node.parent);
  const Device* device = parent != nullptr ? parent->device : node.parent == 0 ? device_of(node) : nullptr;
  if (device == nullptr) return nullptr;
  const Group& group = parent == nullptr
                           ? tree_.root()
                           : tree_.remember(*parent->group, text_of(node.name), {node.cgroup, node.root_only != 0});
  unfreed_.erase(slot);
  if (const Binding* rival = find(group, *device)) unbind(rival->slot);
  slots_[{group.id, device->id}] = slot;
  const Binding& binding = bindings_[slot] = {slot, &group, device, device->identity, node.cgroup};
  on_bound_(binding);
  return &binding;
}

void NodeMap::unbind(std::uint32_t slot) {
  const auto entry = bindings_.extract(slot);
  if (!entry) return;
  const Binding& binding = entry.mapped();
  slots_.erase({binding.group->id, binding.device->id});
  if (binding.is_open) tree_.context_closed(*binding.group);
}

const NodeMap::Binding* NodeMap::at(std::uint32_t slot) const {
  const auto found = bindings_.find(slot);
  return found == bindings_.end() ? nullptr : &found->second;
}

const NodeMap::Binding* NodeMap::find(const Group& group, const Device& device) const {
  const auto found = slots_.find({group.id, device.id});
  return found == slots_.end() ? nullptr : at(found->second);
}

std::vector<const NodeMap::Binding*> NodeMap::of(const Group& group) const {
  std::vector<const Binding*> found;
  for (auto each = slots_.lower_bound({group.id, 0}); each != slots_.end() && each->first.first == group.id; ++each) {
    found.push_back(at(each->second));
  }
  return found;
}

void NodeMap::add_up(const Group& top) {
  const std::vector<const Binding*> own = of(top);
  if (own.empty()) return;
  for (const Binding* each : own) {
    bpf::Node& node = loaded_.node(each->slot);
    PerResource<Count> created;
    PerResource<Count> held_at_end;
    for (const Resource resource : kResources) {
      created[resource] = atomically(node.created[index_of(resource)]);
      held_at_end[resource] =
          resource == Resource::hca_handle ? 0 : atomically(node.held_at_end[index_of(resource)]).load();
    }
    bindings_.at(each->slot).created = with_sums(created);
    bindings_.at(each->slot).held_at_end = with_sums(held_at_end);
  }
  for (const auto& child : top.children) {
    add_up(*child);
    for (const Binding* below : of(*child)) {
      const Binding* above = find(top, *below->device);
      if (above == nullptr) continue;
      Binding& sums = bindings_.at(above->slot);
      for (const Resource resource : kResources) {
        sums.created[resource] += below->created[resource];
        sums.held_at_end[resource] += below->held_at_end[resource];
      }
    }
  }
}

const NodeMap::Binding* NodeMap::make(const Group& group, const Device& device) {
  if (const Binding* known = find(group, device)) return known;
  const Binding* parent = group.parent == nullptr ? nullptr : make(*group.parent, device);
  if (group.parent != nullptr && parent == nullptr) return nullptr;
  bpf::Shared& shared = loaded_.shared();
  shared.requested = kernel_limits(tree_.rules_of(group).limits_on(device));
  const std::uint64_t cgroup = parent == nullptr ? shared.root_cgroup : group.cgroup_id;
  const bpf::Request made = loaded_.control.run(
      bpf::kMakeNode, {cgroup, kernel_number(device.identity.number), parent == nullptr ? 0 : parent->slot});
  const auto slot = static_cast<std::uint32_t>(made.out[0]);
  if (slot == 0) return nullptr;
  bpf::Node& node = loaded_.node(slot);
  node.root_only = group.root_only ? 1 : 0;
  to_bytes(group.name).copy(&node.name[0], sizeof node.name - 1);
  return bind(slot);
}

void NodeMap::free_node(std::uint32_t slot) {
  unbind(slot);
  if (loaded_.control.run(bpf::kFreeNode, {slot}).out[0] == 0) unfreed_.insert(slot);
}

void NodeMap::forget(const Group& group) {
  for (const Binding* binding : of(group)) free_node(binding->slot);
  if (const auto guard = guards_.extract(group.cgroup_id)) free_node(guard.mapped());
}

std::set<const Device*> NodeMap::ended_devices() const {
  std::set<const Device*> ended;
  for (const Binding* root : of(tree_.root())) {
    const Device& device = *root->device;
    const dev_t number = root->identity.number;
    if (number == 0 || (device.listed && device.identity == root->identity)) continue;
    const bool is_idle = atomically(loaded_.node(root->slot).of[bpf::kContexts].held) == 0;
    if (is_idle || device.listed || devices_.numbers().contains(number)) ended.insert(&device);
  }
  return ended;
}

void NodeMap::forget(const Device& device) {
  std::vector<std::pair<std::size_t, std::uint32_t>> deepest_first;
  for (const auto& [slot, binding] : bindings_) {
    if (binding.device == &device) deepest_first.emplace_back(binding.group->path.size(), slot);
  }
  std::ranges::sort(deepest_first, std::greater());
  for (const auto& [depth, slot] : deepest_first) free_node(slot);
  for (const auto& [depth, slot] : deepest_first) {
    if (unfreed_.contains(slot) && bind(slot) != nullptr) tell_tree(bindings_.at(slot));
  }
}

}  // namespace rdmacg::daemon
