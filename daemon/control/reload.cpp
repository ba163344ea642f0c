#include "daemon/control/reload.h"

#include "daemon/control/changes.h"
#include "daemon/control/limit_changes.h"
#include "daemon/groups/tree_walk.h"
#include "policy/writer.h"

namespace rdmacg::daemon {
namespace {

// A device as it is, and as the new policy would have it.
using DevicePairs = std::vector<std::pair<const Device*, Device>>;

void add_changes(const Group& group, const GroupRules& now, const GroupRules& then, const DevicePairs& devices,
                 const Meter& meter, ListReply& list) {
  for (const auto& [device, changed_device] : devices) {
    const std::optional<Counts> counts = meter.counts(group, *device);
    if (!counts && group.parent != nullptr) continue;
    for (const Json& change : limit_changes(group, *device, now.limits_on(*device), then.limits_on(changed_device),
                                            counts.value_or(Counts())))
      list.add(change);
  }
}

// What is due to a workload, of the tables that it uses.
void add_guarantee_changes(const Group& group, const GroupTree& tree, const Rulebook& then, const DevicePairs& devices,
                           const Meter& meter, ListReply& list) {
  const auto due_under = [&](const Rulebook& rulebook) {
    return [node = tree.found_node_size().under(rulebook.policy()),
            weight = tree.weight_under(rulebook, group)](std::optional<policy::Split> split) {
      return split ? std::optional(node.part_of(split->guaranteed, weight)) : std::nullopt;
    };
  };
  const auto due_now = due_under(*tree.rulebook());
  const auto due_then = due_under(then);
  for (const auto& [device, changed] : devices) {
    const Counts counts = meter.counts(group, *device).value_or(Counts());
    for (const Resource resource : kResources) {
      const std::optional<Count> before = due_now(device->split(resource));
      const std::optional<Count> after = due_then(changed.split(resource));
      if (before != after && counts[resource].current != 0)
        list.add(limit_change(group, *device, resource, "guarantee", before, after, counts[resource].current,
                              changed.rule.guarantee_source));
    }
  }
}

}  // namespace

void reload(PolicyKeeper& policy, const GroupTree& tree, Reserves& reserves, const Call& call) {
  policy.reload([&tree, &reserves, call](const Result<bool>& changed) {
    if (!changed) return call.fail(call_error("Invalid", changed.error()));
    if (*changed) log_change(call, "reloaded a changed policy");
    reserves.sample(
        [call, reply = Json{{"rules", tree.rulebook()->rules().size()}, {"changed", *changed}}] { call.reply(reply); });
  });
}

void preview_reload(PolicyKeeper& policy, const GroupTree& tree, const DeviceList& devices, Meter& meter,
                    const Call& call) {
  std::optional<policy::Source> candidate;
  if (const auto text = parameter<std::string>(call, "text"))
    candidate = {to_bytes(parameter<std::string>(call, "name").value_or("the candidate")), to_bytes(*text)};
  policy.preview(candidate, [&tree, &devices, &meter, call](const Result<std::shared_ptr<const Rulebook>>& read) {
    if (!read) return call.fail(call_error("Invalid", read.error()));
    DevicePairs pairs;
    for (const Device* device : devices.listed()) {
      pairs.emplace_back(device, *device).second.rule = policy::merge_for((*read)->policy().devices(), device->name);
    }
    meter.sample(tree.root());
    call.in_steps([&tree, &meter, pairs, rulebook = *read, walk = TreeWalk(tree, tree.root()),
                   list = ListReply(call, "limits")]() mutable {
      const Group* group = walk.next();
      if (group == nullptr) {
        list.end({{"rules", rulebook->rules().size()},
                  {"changed", rulebook->fingerprint() != tree.rulebook()->fingerprint()},
                  {"policy_before", policy::to_file_text(tree.rulebook()->policy().merged())},
                  {"policy_after", policy::to_file_text(rulebook->policy().merged())}});
      } else if (group->parent != nullptr && (group->gone || !group->started || group->is_run())) {
        walk.skip_children();
      } else {
        add_changes(*group, tree.rules_of(*group), tree.rules_under(*rulebook, *group), pairs, meter, list);
        if (group->part_holder() == group) add_guarantee_changes(*group, tree, *rulebook, pairs, meter, list);
      }
      return group != nullptr;
    });
  });
}

}  // namespace rdmacg::daemon
