#include "daemon/control/explain.h"

#include "daemon/control/describe.h"
#include "daemon/meters/pools.h"
#include "model/json_fields.h"

namespace rdmacg::daemon {
namespace {

std::string written_text(Resource resource, const policy::Limit& limit) {
  return policy::to_string(resource, limit) +
         (limit.least == 0 ? "" : ", min " + policy::format_amount(resource, limit.least));
}

// A request that leaves an observed limit where its rule put it is not where that limit comes from.
ResolvedLimits credited_limits(const Group& group, const GroupRules& rules, const Device& device) {
  ResolvedLimits limits = rules.limits_on(device);
  if (group.facts.request.empty()) return limits;
  const ResolvedLimits unasked = rules.without_request().limits_on(device);
  for (const Resource resource : kResources) {
    if (value_of(limits.observed[resource]) == value_of(unasked.observed[resource]))
      limits.observed[resource] = unasked.observed[resource];
  }
  return limits;
}

// The limits of a group and of its ancestors on one device, innermost first.
class Binding {
 public:
  Binding(const Device& device, Meter& meter, const RdmaController& controller, Json& list)
      : device_(device), meter_(meter), controller_(controller), list_(list) {}

  void add(const Group& group, const ResolvedLimits& limits, bool is_target) {
    const Counts counts = meter_.counts(group, device_).value_or(Counts());
    RdmaValues rdma_max = controller_.rdma_max(group);
    may_use_reserve_ |= limits.may_use_reserve != nullptr;
    for (const Resource resource : kResources) {
      const auto add_entry = [&](const char* kind, Count value) -> Json& {
        return list_.emplace_back(Json{{"device", device_.name},
                                       {"resource", key_of(resource)},
                                       {"cgroup", group.path},
                                       {"kind", kind},
                                       {"value", value},
                                       {"held", counts[resource].current},
                                       {"origin", "rdma.max"}});
      };
      const auto add_ours = [&](const char* kind, const std::optional<ResolvedLimit>& limit) {
        if (!limit) return;
        Json& entry = add_entry(kind, limit->value);
        entry.update({{"origin", name_of(limit->origin->kind)}, {"source", limit->origin->source}});
        if (limit->written.kind != policy::Limit::Kind::count)
          entry["written"] = written_text(resource, limit->written);
      };
      add_ours("limit", limits.enforced[resource]);
      add_ours("observed", limits.observed[resource]);
      if (is_target) add_ours("may_request", limits.may_request[resource]);
      if (!may_use_reserve_) add_ours("reserve", limits.unreserved[resource]);
      add_ours("backstop", limits.backstop[resource]);
      if (const std::optional<Count> in_kernel = rdma_max[device_.name][resource]) add_entry("limit", *in_kernel);
    }
    terminate_after = tighter(terminate_after, limits.terminate_after);
  }

  void add_guarantees(const Group& group, const GroupTree& tree, const Pools& pools) {
    const Group& workload = group.part_holder() != nullptr ? *group.part_holder() : group;
    const Counts counts = meter_.counts(workload, device_).value_or(Counts());
    const Count weight = tree.weight_of(workload);
    for (const Resource resource : kResources) {
      const std::optional<model::Pool>& pool = pools.of(resource);
      if (!pool) continue;
      list_.push_back({{"device", device_.name},
                       {"resource", key_of(resource)},
                       {"cgroup", workload.path},
                       {"kind", "guarantee"},
                       {"value", pools.part_of(group, resource)},
                       {"held", counts[resource].current},
                       {"origin", "guarantee"},
                       {"source", device_.rule.guarantee_source},
                       {"due", tree.node_size().part_of(pool->guaranteed, weight)},
                       {"room", may_use_reserve_ ? Json() : or_null(pools.room_for(group, resource))}});
    }
  }

  [[nodiscard]] bool may_use_reserve() const { return may_use_reserve_; }

  std::optional<Count> terminate_after;

 private:
  const Device& device_;
  Meter& meter_;
  const RdmaController& controller_;
  Json& list_;
  bool may_use_reserve_ = false;
};

// Making one walks the whole tree, so the jobs of a call share them.
using PoolsByDevice = std::map<const Device*, Pools>;

Json explanation_of(const Group& group, const GroupTree& tree, const DeviceList& devices, Meter& meter,
                    const RdmaController& controller, PoolsByDevice& pools, bool is_for_admin) {
  Json limits = Json::array();
  Json may_use_reserve = Json::array();
  std::optional<Count> terminate_after;
  for (const Device* device : devices.listed()) {
    Binding binding(*device, meter, controller, limits);
    for (const Group* each = &group; each != nullptr; each = each->parent) {
      binding.add(*each, credited_limits(*each, tree.rules_of(*each), *device),
                  each == &group || each == group.job_group());
    }
    binding.add_guarantees(group, tree, pools.try_emplace(device, meter, tree, *device).first->second);
    if (binding.may_use_reserve()) may_use_reserve.push_back(device->name);
    terminate_after = tighter(terminate_after, binding.terminate_after);
  }
  Json misfits = Json::array();
  Json set = Json::array();
  for (const Group* each = &group; each != nullptr; each = each->parent) {
    for (const policy::Rule& rule : each->overrides) {
      set.push_back({{"cgroup", each->path},
                     {"device", rule.device},
                     {"limits", policy::is_rescue(rule) ? std::vector<std::string>{"all=max"}
                                                        : policy::to_assignments(rule.limits)}});
    }
    const GroupRules rules = tree.rules_of(*each);
    for (const policy::Rule* rule : rules.misfits()) {
      std::string key = policy::misfit(rule->match, each->labels());
      if (key.empty()) key = policy::chosen_by_author(rule->match);
      misfits.push_back({{"source", rule->source},
                         {"label", key},
                         {"wanted", is_for_admin ? rule->match.at(key) : std::vector<std::string>()}});
    }
  }
  Json result{{"cgroup", group.path},
              {"labels", group.labels()},
              {"request", or_null((group.job_group() != nullptr ? *group.job_group() : group).facts.request)},
              {"limits", std::move(limits)},
              {"may_use_reserve", std::move(may_use_reserve)},
              {"terminate_after", or_null(terminate_after)},
              {"set", std::move(set)},
              {"unmatched", std::move(misfits)}};
  model::put_job(result, group.job_name());
  return result;
}

}  // namespace

void explain(const Targets& targets, const GroupTree& tree, const DeviceList& devices, Meter& meter,
             const RdmaController& controller, const Call& call) {
  std::vector<std::uint64_t> ids;
  for (const Group* group : targets.live_groups(call)) ids.push_back(group->id);
  if (ids.empty()) throw invalid_parameter("cgroup");
  meter.sample(tree.root());
  call.in_steps([&tree, &devices, &meter, &controller, ids, is_admin = call.peer.is_admin(), next = std::size_t{0},
                 pools = PoolsByDevice(), list = ListReply(call, "cgroups")]() mutable {
    if (next == ids.size()) {
      list.end(metering_of(meter, tree));
      return false;
    }
    if (const Group* group = tree.by_id(ids[next++]))
      list.add(explanation_of(*group, tree, devices, meter, controller, pools, is_admin));
    return true;
  });
}

}  // namespace rdmacg::daemon
