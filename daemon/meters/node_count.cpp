#include "daemon/meters/node_count.h"

namespace rdmacg::daemon {

NodeCount count_node(const Meter& meter, const GroupTree& tree, const DeviceList& devices) {
  std::map<const Device*, DeviceCount> counts;
  for (const Device& device : devices.all()) counts[&device] = {device, meter.traits().meters_every_process};
  std::map<std::tuple<const Device*, const Group*, pid_t>, std::size_t> places;
  for (const ContextUse& context : meter.contexts(tree.root())) {
    std::vector<MeteredProcess>& processes = counts.at(context.device).processes;
    const auto [place, is_new] = places.try_emplace({context.device, context.group, context.opener}, processes.size());
    if (is_new) {
      processes.push_back({holder_in(*context.group, context.uid, context.holder, context.command), context.opener,
                           context.group->started.value_or(WallTime())});
    }
    for (const Resource resource : kResources) processes[place->second].held[resource] += context.held[resource];
  }
  NodeCount node;
  for (auto& [device, count] : counts) node[device->id] = std::make_shared<const DeviceCount>(std::move(count));
  return node;
}

}  // namespace rdmacg::daemon
