#include "policy/replay.h"

#include "base/text.h"

namespace rdmacg::policy {

// Refusals by the limits of other cgroups count too. Only memory can be refused while some room is left.
bool met_own_limit(Resource resource, const model::Usage& usage) {
  if (usage.refused == 0 || !usage.limit) return false;
  return usage.peak >= *usage.limit || (resource == Resource::mr_mem && usage.limit == usage.effective_limit);
}

Replay::Replay(const Policy& policy, Tables tables)
    : rules_(policy.rules()), devices_(policy.devices()), tables_(std::move(tables)) {
  for (std::size_t number = 0; number < rules_.size(); ++number) matcher_.add(rules_[number]->cgroup, number);
}

std::optional<Replay::Excess> Replay::excess_of(const model::GroupReport& group) const {
  Matcher::State state = matcher_.root();
  for (const std::string_view name : split(group.path, "/")) state = matcher_.step(state, name, !group.preset.empty());
  const bool is_job = !group.job.empty();
  const Count gpus = is_unknown("gpus", group.labels, is_job) ? kUnknownGpus : gpus_of(group.labels);
  std::vector<const Rule*> rules;
  std::vector<const Rule*> doubtful;
  for (const std::size_t number : matcher_.rules(state)) {
    const Applies verdict = applies(rules_[number]->match, group.labels, is_job);
    if (verdict != Applies::no) rules.push_back(rules_[number]);
    if (verdict == Applies::maybe) doubtful.push_back(rules_[number]);
  }
  if (rules.empty()) return std::nullopt;
  const Rule request{.limits = parse_request(group.request).value_or(LimitSet()), .is_request = true};
  rules.push_back(&request);

  const auto factor = [](const Excess& each) {
    return static_cast<double>(each.peak) / static_cast<double>(each.limit + 1);
  };
  std::optional<Excess> worst;
  for (const auto& entry : group.devices) {
    const std::string& device = entry.first;
    const auto size_of = [&](Resource table) {
      const std::optional<Count> capacity = merge_for(devices_, device).capacity[table];
      return capacity ? capacity : tables_(device, table);
    };
    const Settings settings =
        resolve(rules, device, {[&] { return group.cpus.value_or(kMaxCount); }, size_of, gpus}, doubtful);
    for (const Resource resource : kResources) {
      const model::Usage usage = entry.second[resource].value_or(model::Usage());
      const bool was_refused = met_own_limit(resource, usage);
      const Count wanted = std::max(usage.peak, was_refused ? usage.limit.value_or(0) + 1 : 0);
      for (const auto& [limit, rule] : {settings.enforced[resource], settings.backstop[resource]}) {
        const Excess excess{
            device, resource, usage.peak, limit.value_or(kMaxCount), rule == &request ? nullptr : rule, was_refused};
        if (wanted > excess.limit && (!worst || factor(excess) > factor(*worst))) worst = excess;
      }
    }
  }
  return worst;
}

}  // namespace rdmacg::policy
