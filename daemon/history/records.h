// The JSON that status, history and events have in common.
#pragma once

#include "base/json.h"
#include "daemon/core/rulebook.h"

namespace rdmacg::daemon {

using EffectiveLimits = PerResource<std::optional<Count>>;

// Every resource's figures. A group that was never used has limits but no budget.
Json usage_json(const ledger::Budget* budget, const ledger::Limits& limits, const EffectiveLimits& effective);

// "job" and "sluid", of the job that the group is part of.
Json job_fields(const Group& group);

// "preset" and "rules": what `suggest` sorts a group's peaks by.
Json rule_fields(const Group& group, const Rulebook& rulebook);

// A job is one record, not one for each step and task, and a slice that only held others is none.
bool belongs_in_history(const Group& group, const Rulebook& rulebook);
Json history_record(const Group& group, const Rulebook& rulebook);

}  // namespace rdmacg::daemon
