// Tells the programs how each table is split and what each workload weighs. They grant the parts themselves.
#pragma once

#include "daemon/io/event_loop.h"
#include "daemon/meters/kernel/counter_map.h"

namespace rdmacg::daemon {

class Guarantees {
 public:
  Guarantees(const Loaded& loaded, const GroupTree& tree)
      : loaded_(loaded), tree_(tree), later_(Source::timer([this] { settle(); })) {}

  // Returns whether it has a pool that refuses.
  bool write_root(const CounterMap::Binding& root);
  // Unless `may_shrink`, it keeps a larger weight, since the node's may be about to change too.
  void write_holder(const CounterMap::Binding& holder, bool may_shrink);
  void forget(const Group& group);

  // Brings each part towards its due, the oldest workload first.
  void settle() const { settle(holders_.begin(), holders_.end()); }
  // The same for the workload that the group is in, or for all if it is in none.
  void settle(const Group& group) const;

 private:
  using Holders = std::set<std::pair<std::uint64_t, std::uint32_t>>;  // a cgroup's id, and a slot

  void write_node() const;
  void settle(Holders::const_iterator first, Holders::const_iterator end) const;

  const Loaded& loaded_;
  const GroupTree& tree_;
  Holders holders_;
  Source later_;
};

}  // namespace rdmacg::daemon
