// Ties the meter's nodes to groups and devices. The kernel programs make nodes, and only the daemon frees them.
#pragma once

#include "daemon/devices/device_list.h"
#include "daemon/groups/group_tree.h"
#include "daemon/meters/kernel/loaded.h"

namespace rdmacg::daemon {

class NodeMap {
 public:
  struct Binding {
    std::uint32_t slot;
    const Group* group;
    const Device* device;
    host::DeviceIdentity identity;  // the device's, when the node was bound
    std::uint64_t cgroup;
    std::uint64_t opened = 0;  // accounts that the tree has been told of
    bool is_open = false;      // the tree counts one context for all the node's accounts, and so keeps the group
    // With those of its descendants, as of the last add_up().
    PerResource<Count> created;
    PerResource<Count> held_at_end;
  };

  // `on_bound` gives a node its limits.
  NodeMap(const Loaded& loaded, DeviceList& devices, GroupTree& tree, std::function<void(const Binding&)> on_bound);
  NodeMap(const NodeMap&) = delete;
  NodeMap& operator=(const NodeMap&) = delete;
  ~NodeMap();

  // Binds the nodes that are new, and tells the tree of their contexts.
  void take_news();
  // Tells the tree of every user who has a context now. The news names only a node's first and last.
  void note_users();

  // Null for a slot that stands for no cgroup on a device.
  const Binding* bind(std::uint32_t slot);
  [[nodiscard]] const Binding* at(std::uint32_t slot) const;
  [[nodiscard]] const Binding* find(const Group& group, const Device& device) const;
  [[nodiscard]] std::vector<const Binding*> of(const Group& group) const;
  [[nodiscard]] const std::unordered_map<std::uint32_t, Binding>& all() const { return bindings_; }

  // The programs count these at the leaves alone. This adds them up, here and below.
  void add_up(const Group& top);

  // Makes it ahead of its first context, and its ancestors too. Null if there is no room.
  const Binding* make(const Group& group, const Device& device);
  [[nodiscard]] std::size_t size() const { return bindings_.size() + guards_.size(); }
  void forget(const Group& group);

  // Devices that have gone and hold no context, or whose number has passed to another.
  [[nodiscard]] std::set<const Device*> ended_devices() const;
  // A node that is in use again is bound anew.
  void forget(const Device& device);

 private:
  using Key = std::pair<std::uint64_t, std::uint32_t>;  // the ids of a group and a device

  const Device* device_of(const bpf::Node& root);
  void tell_tree(Binding& binding);
  void follow_cpusets(const Group& group);
  void unbind(std::uint32_t slot);
  void free_node(std::uint32_t slot);

  const Loaded& loaded_;
  DeviceList& devices_;
  GroupTree& tree_;
  std::function<void(const Binding&)> on_bound_;
  std::unordered_map<std::uint32_t, Binding> bindings_;
  std::map<Key, std::uint32_t> slots_;
  std::unordered_map<std::uint64_t, std::uint32_t> guards_;  // by cgroup
  std::set<std::uint32_t> unfreed_;                          // they were still named when their group ended
};

}  // namespace rdmacg::daemon
