// The pools of one device as they stand: who has which part, and what is left for whom.
#pragma once

#include "daemon/devices/holdings.h"
#include "daemon/meters/meter.h"

namespace rdmacg::daemon {

class Pools {
 public:
  // It goes by the meter's last sample.
  Pools(const Meter& meter, const GroupTree& tree, const Device& device);

  // Without its holders. Empty if the table has no guarantee.
  [[nodiscard]] const std::optional<model::Pool>& of(Resource resource) const { return pools_[resource]; }
  // Of the workload that the group is in.
  [[nodiscard]] Count part_of(const Group& group, Resource resource) const;
  // How much more the guarantee lets the group have now. Empty if it sets no bound.
  [[nodiscard]] std::optional<Count> room_for(const Group& group, Resource resource) const;
  // What is left of them once each workload's part is taken away.
  [[nodiscard]] std::vector<Holding> in_pool(std::vector<Holding> holdings, Resource resource) const;

 private:
  struct Stake {
    PerResource<Count> part;
    PerResource<Count> held;
  };

  [[nodiscard]] const Stake* stake_of(const Group& group) const;

  PerResource<std::optional<model::Pool>> pools_;
  std::map<std::string, Stake, std::less<>> stakes_;  // by path
};

// For each table, the least room that the limits on the way to the root, the reserve and the pool leave the group.
PerResource<std::optional<Count>> rooms_of(const Group& group, const Device& device, const Meter& meter,
                                           const GroupTree& tree, const Pools& pools);

}  // namespace rdmacg::daemon
