#include "daemon/upkeep/reserves.h"

#include "daemon/meters/node_count.h"

namespace rdmacg::daemon {

Reserves::Reserves(const GroupTree& tree, DeviceList& devices, Meter& meter, TableWatch& tables, Upkeep& upkeep)
    : tree_(tree), devices_(devices), meter_(meter), tables_(tables), upkeep_(upkeep), after_each_turn_([this] {
        after_turn();
      }) {
  tables_.on_each_count([this](const Device& device, const model::DeviceUse& use) { take(device, use); });
}

void Reserves::after_turn() {
  if (!tree_.rulebook()->needs_outside_use()) return;
  if (sampled_version_ != devices_.version() || (tree_.root().contexts != 0 && Clock::now() >= next_sample_))
    sample([] {});
}

void Reserves::sample(const Source::Callback& done) {
  if (!tree_.rulebook()->needs_outside_use()) return done();
  sampled_version_ = devices_.version();
  next_sample_ = Clock::now() + std::chrono::seconds(10);
  const NodeCount counts = count_node(meter_, tree_, devices_);
  for (const Device* device : devices_.listed()) {
    if (device->needs_outside_use()) tables_.count(counts.at(device->id), [](const model::DeviceUse& /*taken*/) {});
  }
  tables_.worker().when_done(done);
}

void Reserves::take(const Device& device, const model::DeviceUse& use) {
  PerResource<Count> outside;
  for (const Resource resource : kResources) outside[resource] = use.tables[resource].kernel;
  if (const Resource shared = host::table_of(use.driver, Resource::fmr); shared != Resource::fmr) {
    outside[shared] += use.tables[Resource::fmr].used;
  }
  if (!devices_.set_outside_use(device.id, outside) || !device.needs_outside_use()) return;
  // During a reload, storage may not have learnt yet that it may use the reserve.
  const auto apply = [this] { meter_.apply_limits(tree_.root()); };
  upkeep_.is_settled() ? apply() : upkeep_.when_applied(apply);
}

}  // namespace rdmacg::daemon
