#include "cli/records/replay.h"

namespace rdmacg::cli {

// Refusals by the limits of other cgroups count too. Only memory can be refused while some room is left.
bool met_own_limit(Resource resource, const model::Usage& usage) {
  if (usage.refused == 0 || !usage.limit) return false;
  return usage.peak >= *usage.limit || (resource == Resource::mr_mem && usage.limit == usage.effective_limit);
}

Replay::Replay(const policy::Policy& policy, Tables tables)
    : rules_(policy.rules()), devices_(policy.devices()), tables_(std::move(tables)) {
  for (std::size_t number = 0; number < rules_.size(); ++number) matcher_.add(rules_[number]->cgroup, number);
}

policy::RuleChain Replay::chain_at(const policy::Matcher::State& state, const model::GroupReport& group) const {
  std::vector<const policy::Rule*> named;
  for (const std::size_t number : matcher_.rules(state)) named.push_back(rules_[number]);
  return policy::chain_for(named, {group.labels, group.request}, group.job);
}

bool Replay::may_use_reserve(const model::GroupReport& group) const {
  policy::Matcher::State state = matcher_.root();
  for (const std::string_view name : split(group.path, "/")) {
    state = matcher_.step(state, name, !group.preset.empty());
    const policy::RuleChain chain = chain_at(state, group);
    if (std::ranges::any_of(chain.rules, [](const policy::Rule* rule) { return rule->may_use_reserve == true; }))
      return true;
  }
  return false;
}

std::optional<Replay::Excess> Replay::excess_of(const model::GroupReport& group) const {
  policy::Matcher::State state = matcher_.root();
  for (const std::string_view name : split(group.path, "/")) state = matcher_.step(state, name, !group.preset.empty());
  const policy::RuleChain chain = chain_at(state, group);
  if (chain.rules.empty()) return std::nullopt;

  std::optional<Excess> worst;
  for (const auto& entry : group.devices) {
    const std::string& device = entry.first;
    const auto size_of = [&](Resource table) {
      const std::optional<Count> capacity = policy::merge_for(devices_, device).capacity[table];
      return capacity ? capacity : tables_(device, table);
    };
    const policy::Settings settings = policy::resolve(
        chain.rules, device, {[&] { return group.cpus.value_or(kMaxCount); }, size_of, chain.gpus}, chain.doubtful);
    for (const Resource resource : kResources) {
      const model::Usage usage = entry.second[resource].value_or(model::Usage());
      const bool was_refused = met_own_limit(resource, usage);
      const Count wanted = std::max(usage.peak, was_refused ? usage.limit.value_or(0) + 1 : 0);
      for (const auto& [limit, rule] : {settings.enforced[resource], settings.backstop[resource]}) {
        const Excess excess{
            device,     resource, usage.peak, limit.value_or(kMaxCount), rule == chain.request.get() ? nullptr : rule,
            was_refused};
        if (wanted > excess.limit && (!worst || excess.factor() > worst->factor())) worst = excess;
      }
    }
  }
  return worst;
}

}  // namespace rdmacg::cli
