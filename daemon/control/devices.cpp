#include "daemon/control/devices.h"

#include "daemon/control/describe.h"
#include "daemon/meters/pools.h"
#include "model/json_fields.h"

namespace rdmacg::daemon {
namespace {

PerResource<std::optional<model::Pool>> pools_with_holders(const Pools& pools, const DeviceCount& count) {
  PerResource<std::optional<model::Pool>> all;
  for (const Resource resource : kResources) {
    std::optional<model::Pool>& pool = all[resource] = pools.of(resource);
    if (!pool) continue;
    std::vector<Holding> holdings;
    holdings.reserve(count.processes.size());
    for (const MeteredProcess& process : count.processes) holdings.push_back({process.held[resource], process.holder});
    pool->holders = largest_holders(pools.in_pool(std::move(holdings), resource));
  }
  return all;
}

}  // namespace

void list_devices(const GroupTree& tree, const DeviceList& devices, Meter& meter, TableWatch& tables,
                  const Call& call) {
  if (tree.rulebook()->has_guarantee()) meter.sample(tree.root());
  const NodeCount counts = count_node(meter, tree, devices);
  const auto uses = std::make_shared<std::vector<model::DeviceUse>>();
  for (const Device* device : devices.listed()) {
    const auto pools = pools_with_holders(Pools(meter, tree, *device), *counts.at(device->id));
    tables.count(counts.at(device->id), [uses, pools, peer = call.peer](model::DeviceUse use) {
      for (const Resource resource : kResources) {
        std::optional<model::Pool>& pool = use.tables[resource].pool = pools[resource];
        if (peer.is_admin()) continue;
        hide_others(peer.uid, use.holders[resource]);
        if (pool) hide_others(peer.uid, pool->holders);
      }
      uses->push_back(std::move(use));
    });
  }
  tables.worker().when_done([uses, call, rest = metering_of(meter, tree)] {
    call.in_steps([uses, rest = Json(rest), list = ListReply(call, "devices")]() mutable {
      const bool is_done = list.size() == uses->size();
      is_done ? list.end(rest) : list.add((*uses)[list.size()]);
      return !is_done;
    });
  });
}

void set_measured(DeviceList& devices, Upkeep& upkeep, const Call& call) {
  const std::vector<const Device*> listed = devices.listed();
  const auto device = std::ranges::find(listed, parameter<std::string>(call, "device").value_or(""), &Device::name);
  const std::optional<Resource> table = resource_named(parameter<std::string>(call, "table").value_or(""));
  const std::optional<Count> size = parameter<Count>(call, "size");
  if (device == listed.end()) throw call_error("NotFound", "there is no such device");
  if (!table || !policy::can_have_capacity(*table)) throw invalid_parameter("table");
  if (size && (*size == 0 || *size > kMaxCount)) throw invalid_parameter("size");
  devices.set_found_size(**device, *table,
                         size ? std::optional(store::FoundSize{*size, model::CapacityFrom::measured}) : std::nullopt);
  devices.when_saved([&upkeep, call] { upkeep.catch_up([call] { call.reply(Json::object()); }); });
}

}  // namespace rdmacg::daemon
