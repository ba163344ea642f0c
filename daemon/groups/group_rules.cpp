#include "daemon/groups/group_rules.h"

#include <algorithm>

namespace rdmacg::daemon {
namespace {

model::LimitOrigin override_origin(const Group& group) {
  using enum model::LimitOrigin::Kind;
  return group.is_run() ? model::LimitOrigin{run, "rdmactl run --limit", ""}
                        : model::LimitOrigin{set, "rdmactl set", group.path};
}

}  // namespace

GroupRules::GroupRules(const Group& group, const Rulebook& rulebook, const policy::Matcher::State& matches,
                       std::function<Count()> count_cpus)
    : origins_(rulebook.rules_at(matches)),
      has_reserve_(group.parent == nullptr && rulebook.enforces_reserve()),
      count_cpus_(std::move(count_cpus)) {
  if (origins_.empty() && group.overrides.empty()) return;
  std::vector<const policy::Rule*> named;
  for (const AppliedRule& each : origins_) {
    named.push_back(each.rule);
    is_particular_ |= each.needs_job_facts;
  }
  chain_ = policy::chain_for(named, {group.labels(), group.facts.request}, group.job_name());
  if (chain_.request) {
    note_origin(*chain_.request, {model::LimitOrigin::Kind::request,
                                  chain_.request->is_assumed ? "a request that no agent has told of yet"
                                                             : model::request_text(group.job, group.facts.request),
                                  ""});
  }
  for (const Group* above = group.parent; above != nullptr && !named.empty(); above = above->parent) {
    for (const policy::Rule& rule : above->overrides) {
      if (policy::is_rescue(rule)) add_override(rule, *above);
    }
  }
  for (const policy::Rule& rule : group.overrides) add_override(rule, group);
}

void GroupRules::add_override(const policy::Rule& rule, const Group& owner) {
  chain_.rules.push_back(&rule);
  note_origin(rule, override_origin(owner));
}

void GroupRules::note_origin(const policy::Rule& rule, model::LimitOrigin origin) {
  origins_.push_back({&rule, std::make_shared<model::LimitOrigin>(std::move(origin))});
  is_particular_ = true;
}

policy::Sizes GroupRules::sizes_on(const Device& device) const {
  return {[this] { return cpus_ ? *cpus_ : cpus_.emplace(count_cpus_()); },
          [&](Resource resource) { return device.table_size(resource); }, chain_.gpus};
}

std::optional<Count> GroupRules::asked_for(const Device& device, Resource resource) const {
  if (!chain_.request || !chain_.request->limits[resource]) return std::nullopt;
  return policy::evaluate(*chain_.request->limits[resource], resource, sizes_on(device));
}

GroupRules GroupRules::without_request() const {
  GroupRules copy = *this;
  std::erase(copy.chain_.rules, chain_.request.get());
  copy.chain_.request.reset();
  return copy;
}

bool GroupRules::has_per_cpu() const {
  return std::ranges::any_of(chain_.rules, [](const policy::Rule* rule) { return counts_cpus(*rule); });
}

ResolvedLimits GroupRules::limits_on(const Device& device) const {
  ResolvedLimits limits;
  for (const Resource resource : kResources) {
    const std::optional<Count> most = has_reserve_ ? device.unreserved(resource) : std::nullopt;
    if (!most) continue;
    const model::LimitOrigin origin{model::LimitOrigin::Kind::reserve, device.rule.source, ""};
    limits.unreserved[resource] = ResolvedLimit{*most, std::make_shared<model::LimitOrigin>(origin)};
  }
  if (chain_.rules.empty()) return limits;
  const policy::Settings settings = policy::resolve(chain_.rules, device.name, sizes_on(device), chain_.doubtful);
  const auto origin_of = [&](const policy::Rule* rule) {
    return std::ranges::find(origins_, rule, &AppliedRule::rule)->origin;
  };
  const auto fill = [&](const PerResource<policy::Setting>& from, policy::LimitSet policy::Rule::*written,
                        ResolvedLimits::Set& into) {
    for (const Resource resource : kResources) {
      const auto& [value, rule] = from[resource];
      if (!value) continue;
      const policy::Limit limit = (rule->*written)[resource].value_or(policy::Limit());
      into[resource] = ResolvedLimit{*value, origin_of(rule), is_particular_ || limit.scales(), limit};
    }
  };
  fill(settings.enforced, &policy::Rule::limits, limits.enforced);
  fill(settings.observed, &policy::Rule::limits, limits.observed);
  fill(settings.backstop, &policy::Rule::backstop, limits.backstop);
  fill(settings.may_request, &policy::Rule::may_request, limits.may_request);
  for (const Resource resource : kResources)
    limits.may_request_any[resource] = settings.may_request[resource].rule != nullptr && !limits.may_request[resource];
  if (settings.may_use_reserve != nullptr) limits.may_use_reserve = origin_of(settings.may_use_reserve);
  // What `set` allows, a backstop allows too.
  for (const Resource key : policy::kBackstopResources) {
    const auto& [value, rule] = settings.enforced[key];
    const bool is_set = rule != nullptr && origin_of(rule)->kind == model::LimitOrigin::Kind::set;
    if (is_set && limits.backstop[key] && value.value_or(kMaxCount) > limits.backstop[key]->value) {
      limits.backstop[key] = limits.enforced[key];
    }
  }
  limits.terminate_after = settings.terminate_after.value;
  return limits;
}

}  // namespace rdmacg::daemon
