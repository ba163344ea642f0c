#include "cli/records/pool_replay.h"

#include "policy/guarantee.h"
#include "policy/labels.h"

namespace rdmacg::cli {
namespace {

class ReplayedPool {
 public:
  explicit ReplayedPool(policy::Split split) : left_(split) {}

  // Jobs come in the order of their starts. Returns the most that this one could have had.
  Count admit(WallTime started, WallTime ended, Count due, Count peak) {
    while (!running_.empty() && running_.begin()->first <= started) {
      const policy::Split taken = running_.extract(running_.begin()).mapped();
      left_ = {left_.guaranteed + taken.guaranteed, left_.pool + taken.pool};
    }
    const Count part = std::min(due, left_.guaranteed);
    const Count most = part + left_.pool;
    const Count of_pool = std::clamp(peak, part, most) - part;
    left_ = {left_.guaranteed - part, left_.pool - of_pool};
    running_.emplace(ended, policy::Split{part, of_pool});
    return most;
  }

 private:
  policy::Split left_;
  std::multimap<WallTime, policy::Split> running_;
};

Count weight_of(const model::GroupReport& group, const policy::NodeSize& node) {
  if (group.job.empty() && group.preset != "@container") return 0;
  // A record does not tell a cpuset with all the CPUs from none.
  const auto cpuset = static_cast<double>(group.cpus < node.cpus() ? group.cpus.value_or(0) : 0);
  return node.weight_of(policy::cpus_of(group.labels).value_or(cpuset), policy::gpus_of(group.labels));
}

}  // namespace

std::vector<std::pair<const PeakRecord*, Replay::Excess>> replay_guarantee(const policy::Policy& policy,
                                                                           const NodeState& node,
                                                                           std::vector<const PeakRecord*> records) {
  const auto start_of = [](const PeakRecord* record) {
    return record->head.group.started.value_or(record->head.ended);
  };
  std::erase_if(records, [](const PeakRecord* record) { return record->head.group.overlaps; });
  std::ranges::stable_sort(records, {}, start_of);
  Count cpus = node.cpus;
  for (const PeakRecord* record : node.cpus == 0 ? records : std::vector<const PeakRecord*>())
    cpus = std::max(cpus, record->head.group.cpus.value_or(0));
  const policy::NodeSize size = policy::NodeSize(cpus, node.gpus).under(policy);

  std::vector<std::pair<const PeakRecord*, Replay::Excess>> refused;
  for (const model::DeviceUse& device : node.devices) {
    const policy::DeviceRule rule = policy::merge_for(policy.devices(), device.name);
    for (const Resource resource : kResources) {
      const model::TableUse& table = device.tables[resource];
      const auto split = policy::split_of(
          rule, resource, rule.capacity[resource] ? rule.capacity[resource] : table.capacity, table.kernel);
      if (!split) continue;
      ReplayedPool pool(*split);
      for (const PeakRecord* record : records) {
        const auto peaks =
            std::ranges::find(record->peaks, device.name, &std::pair<std::string, PerResource<Count>>::first);
        if (peaks == record->peaks.end()) continue;
        const Count peak = peaks->second[resource];
        const Count most = pool.admit(start_of(record), record->head.ended,
                                      size.part_of(split->guaranteed, weight_of(record->head.group, size)), peak);
        if (peak > most)
          refused.emplace_back(
              record, Replay::Excess{device.name, resource, peak, most, nullptr, false, rule.guarantee_source});
      }
    }
  }
  return refused;
}

}  // namespace rdmacg::cli
