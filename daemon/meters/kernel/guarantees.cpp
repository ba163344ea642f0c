#include "daemon/meters/kernel/guarantees.h"

#include "daemon/meters/kernel/units.h"

namespace rdmacg::daemon {

using loader::atomically;

void Guarantees::write_node() const {
  bpf::Shared& shared = loaded_.shared();
  const policy::NodeSize node = tree_.node_size();
  shared.cpu_words = static_cast<__u32>((sysconf(_SC_NPROCESSORS_CONF) + 63) / 64);
  shared.cpu_weight = static_cast<__u32>(node.weight_of(1, 0));
  atomically(shared.node_weight) = static_cast<__u32>(node.whole());
}

bool Guarantees::write_root(const CounterMap::Binding& root) {
  bpf::Shared& shared = loaded_.shared();
  const Device& device = *root.device;
  const auto place = std::ranges::find(shared.roots, root.slot) - &shared.roots[0];
  const bool has_splits = device.has_guarantee() && place < bpf::kMaxDevices;
  bool refuses = false;
  write_node();
  if (has_splits) {
    bpf::Splits& splits = shared.splits[place];
    __u64 observed = 0;
    for (const Resource resource : kResources) {
      const std::optional<policy::Split> split = device.split(resource);
      atomically(splits.of[index_of(resource)].guaranteed) = split ? kernel_limit(split->guaranteed) : 0;
      atomically(splits.of[index_of(resource)].pool) = split ? kernel_limit(split->pool) : bpf::kNoLimit;
      if (split && device.rule.observes[resource]) observed |= bit_of(resource);
      refuses |= split && !device.rule.observes[resource];
    }
    atomically(splits.observed) = observed;
    if (observed != 0) atomically(shared.has_observed_pools) = 1;
  }
  atomically(shared.has_pools) = tree_.rulebook()->has_guarantee() ? 1 : 0;
  if (!tree_.rulebook()->has_guarantee()) atomically(shared.has_observed_pools) = 0;
  atomically(loaded_.counter(root.slot).splits) = has_splits ? static_cast<__u16>(place + 1) : 0;
  return refuses;
}

void Guarantees::write_holder(const CounterMap::Binding& holder, bool may_shrink) {
  bpf::Counter& counter = loaded_.counter(holder.slot);
  if (counter.holder != holder.slot || !tree_.rulebook()->has_guarantee()) return;
  const auto weight = static_cast<__u32>(tree_.weight_of(*holder.group));
  atomically(counter.is_weighed) = 1;
  atomically(counter.weight) = std::max(weight, may_shrink ? 0 : counter.weight);
  atomically(counter.is_rescued) = holder.group->is_rescued() ? 1 : 0;
  holders_.emplace(counter.cgroup, holder.slot);
}

void Guarantees::forget(const Group& group) {
  holders_.erase(holders_.lower_bound({group.cgroup_id, 0}), holders_.lower_bound({group.cgroup_id + 1, 0}));
  // Many may end together. One that needs the part sooner takes it for itself.
  if (group.part_holder() == &group && loaded_.shared().has_pools != 0)
    later_.fire_within(std::chrono::milliseconds(100));
}

void Guarantees::settle(const Group& group) const {
  const Group* holder = group.part_holder();
  holder == nullptr
      ? settle()
      : settle(holders_.lower_bound({holder->cgroup_id, 0}), holders_.lower_bound({holder->cgroup_id + 1, 0}));
}

void Guarantees::settle(Holders::const_iterator first, Holders::const_iterator end) const {
  bpf::Shared& shared = loaded_.shared();
  if (shared.has_pools == 0) return;
  const policy::NodeSize node = tree_.node_size();
  // A search for room looks at every workload, so it is not repeated where one has just found none.
  std::map<std::uint32_t, std::uint32_t> exhausted;  // by root, a bit for each key
  for (; first != end; ++first) {
    const auto [cgroup, slot] = *first;
    bpf::Counter& holder = loaded_.counter(slot);
    const std::size_t place = loaded_.counter(holder.root).splits;
    if (holder.cgroup != cgroup || holder.holder != slot || (holder.refs & bpf::kDaemonsRef) == 0 || place == 0)
      continue;
    // The keys of which it has too little, and those of which it has some to spare.
    const auto compare = [&] {
      std::pair<std::uint32_t, std::uint32_t> keys;
      for (std::size_t key = 0; key < bpf::kKeys; ++key) {
        const Count due =
            holder.ended != 0 ? 0 : node.part_of(count_of(shared.splits[place - 1].of[key].guaranteed), holder.weight);
        const Count part = count_of(atomically(holder.stakes[key].part));
        if (part < due) keys.first |= 1U << key;
        if (part > due && atomically(holder.stakes[key].beyond) < 0) keys.second |= 1U << key;
      }
      return keys;
    };
    const auto [lacking, spare] = compare();
    if ((lacking & ~exhausted[holder.root]) == 0 && spare == 0) continue;
    loaded_.control.run(bpf::kSettlePart, {slot});
    exhausted[holder.root] |= compare().first;
  }
}

}  // namespace rdmacg::daemon
