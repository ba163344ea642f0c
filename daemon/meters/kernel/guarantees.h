// Tells the programs how each table is split and what each workload weighs. They grant the parts themselves.
#pragma once

#include "daemon/meters/kernel/counter_map.h"

namespace rdmacg::daemon {

class Guarantees {
 public:
  Guarantees(const Loaded& loaded, const GroupTree& tree) : loaded_(loaded), tree_(tree) {}

  // Returns whether it has a pool that refuses.
  bool write_root(const CounterMap::Binding& root);
  void write_holder(const CounterMap::Binding& holder);
  void forget(const Group& group);

  // Brings each part towards its due, the oldest workload first.
  void settle() const;

 private:
  void write_node() const;

  const Loaded& loaded_;
  const GroupTree& tree_;
  std::set<std::pair<std::uint64_t, std::uint32_t>> holders_;  // a cgroup's id, and a slot
};

}  // namespace rdmacg::daemon
