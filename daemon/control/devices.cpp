#include "daemon/control/devices.h"

#include "daemon/control/describe.h"

namespace rdmacg::daemon {

void list_devices(const GroupTree& tree, const DeviceList& devices, const Meter& meter, TableWatch& tables,
                  const Call& call) {
  const NodeCount counts = count_node(meter, tree, devices);
  const auto uses = std::make_shared<std::vector<model::DeviceUse>>();
  for (const Device* device : devices.listed()) {
    tables.count(counts.at(device->id), [uses, peer = call.peer](model::DeviceUse use) {
      for (std::vector<model::Holder>& holders : use.holders.values) {
        if (!peer.is_admin()) hide_others(peer.uid, holders);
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

}  // namespace rdmacg::daemon
