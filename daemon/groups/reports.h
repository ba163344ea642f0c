// The parts of a group's report that status and the history share.
#pragma once

#include "daemon/groups/group_tree.h"
#include "model/node_report.h"

namespace rdmacg::daemon {

// A report without its devices.
model::GroupReport describe_group(const Group& group, const GroupRules& rules);

// Whether the history keeps the group. A job or container is one record, not one for each of its cgroups, and a slice
// that only held others is none.
bool is_recorded(const Group& group, const GroupRules& rules);

// A process of the group, under its job's cgroup if it is in one.
model::Holder::Identity holder_in(const Group& group, uid_t uid, pid_t pid, std::string command);

// Where the limits of the group's processes were set.
model::Place place_of(const Group& group);

// A group's own limits, with a backstop in place of a limit that is looser.
ResolvedLimits binding_limits(const GroupRules& rules, const Device& device);

// The least enforced limits on the path from the root to a group.
using EffectiveLimits = PerResource<std::optional<Count>>;

// Those of the group's parent.
EffectiveLimits limits_above(const Group& group, const GroupTree& tree, const Device& device);

// A group's counts on one device, with their limits left empty.
using Counts = PerResource<model::Usage>;

// For a limit that a job has met. `rules` are that job's.
void add_may_request(model::Breach& breach, const GroupRules& rules, const Device& device, Resource resource);

}  // namespace rdmacg::daemon
