#include "daemon/history/records.h"

#include <sys/utsname.h>

#include "base/clock.h"
#include "base/text.h"

namespace rdmacg::daemon {

Json usage_json(const ledger::Budget* budget, const ledger::Limits& limits, const EffectiveLimits& effective) {
  Json usage = Json::object();
  for (const Resource resource : kResources) {
    const ledger::Tally tally = budget == nullptr ? ledger::Tally{} : budget->tally(resource);
    Json& figures = usage[key_of(resource)];
    figures["current"] = budget == nullptr ? 0 : budget->current(resource);
    figures["peak"] = tally.peak;
    figures["limit"] = or_null(limits.enforced[resource]);
    figures["effective_limit"] = or_null(effective[resource]);
    figures["refused"] = tally.refused;
    if (limits.observed[resource] || tally.would_refuse != 0) {
      figures["observed_limit"] = or_null(limits.observed[resource]);
      figures["would_refuse"] = tally.would_refuse;
    }
  }
  return usage;
}

Json job_fields(const Group& group) {
  const Group* job = group.job_group();
  return {{"job", job == nullptr ? Json() : Json(job->job.label())},
          {"sluid", job == nullptr ? Json() : or_null(job->job.sluid)}};
}

Json rule_fields(const Group& group, const Rulebook& rulebook) {
  Json rules = Json::array();
  for (const policy::Rule* rule : rulebook.rules_of(group)) {
    if (rule->cgroup.empty()) continue;  // a run's
    rules.push_back({{"cgroup", rule->cgroup}, {"device", rule->device}, {"mode", policy::name_of(rule->mode)}});
  }
  return {{"preset", or_null(std::string(group.preset))}, {"rules", std::move(rules)}};
}

bool belongs_in_history(const Group& group, const Rulebook& rulebook) {
  if (group.started.empty() || group.is_run) return false;
  return !group.preset.empty() || !rulebook.rules_of(group).empty() ||
         (group.used_directly && group.job_group() == nullptr);
}

Json history_record(const Group& group, const Rulebook& rulebook) {
  utsname host{};
  uname(&host);
  Json record{{"host", from_bytes(host.nodename)}, {"cgroup", group.path},
              {"uid", or_null(group.owner())},     {"started", group.started},
              {"ended", format_time(wall_time())}, {"devices", Json::object()}};
  record.update(job_fields(group));
  record.update(rule_fields(group, rulebook));
  for (const auto& [device, budget] : group.budgets) {
    EffectiveLimits effective;
    for (const Resource resource : kResources) effective[resource] = budget.effective_limit(resource);
    Json& usage = record["devices"][device] = usage_json(&budget, budget.limits(), effective);
    for (Json& figures : usage) figures.erase("current");
  }
  return record;
}

}  // namespace rdmacg::daemon
