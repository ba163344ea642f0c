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
    : has_reserve_(group.parent == nullptr && rulebook.enforces_reserve()), count_cpus_(std::move(count_cpus)) {
  std::vector<AppliedRule> matched = rulebook.rules_at(matches);
  if (matched.empty() && group.overrides.empty()) return;
  const model::Labels labels = group.labels();
  const bool is_job = group.job_group() != nullptr;
  gpus_ = policy::is_unknown("gpus", labels, is_job) ? policy::kUnknownGpus : policy::gpus_of(labels);
  for (AppliedRule& each : matched) {
    is_particular_ |= each.needs_job_facts;
    const policy::Applies verdict = policy::applies(each.rule->match, labels, is_job);
    if (verdict == policy::Applies::maybe) doubtful_.push_back(each.rule);
    if (verdict == policy::Applies::no) {
      misfits_.push_back(each.rule);
      continue;
    }
    rules_.push_back(each.rule);
    origins_.push_back(std::move(each.origin));
  }
  if (!rules_.empty() && !group.facts.request.empty()) {
    request_ = std::make_shared<policy::Rule>(policy::Rule{
        .limits = policy::parse_request(group.facts.request).value_or(policy::LimitSet()), .is_request = true});
    add(*request_, {model::LimitOrigin::Kind::request, "--rdma=" + group.facts.request, ""});
  }
  for (const Group* above = group.parent; above != nullptr && !matched.empty(); above = above->parent) {
    for (const policy::Rule& rule : above->overrides) {
      if (policy::is_rescue(rule)) add(rule, override_origin(*above));
    }
  }
  for (const policy::Rule& rule : group.overrides) add(rule, override_origin(group));
}

void GroupRules::add(const policy::Rule& rule, model::LimitOrigin origin) {
  rules_.push_back(&rule);
  origins_.push_back(std::make_shared<model::LimitOrigin>(std::move(origin)));
  is_particular_ = true;
}

policy::Sizes GroupRules::sizes_on(const Device& device) const {
  return {[this] { return cpus_ ? *cpus_ : cpus_.emplace(count_cpus_()); },
          [&](Resource resource) { return device.table_size(resource); }, gpus_};
}

std::optional<Count> GroupRules::asked_for(const Device& device, Resource resource) const {
  if (!request_ || !request_->limits[resource]) return std::nullopt;
  return policy::evaluate(*request_->limits[resource], resource, sizes_on(device));
}

GroupRules GroupRules::without_request() const {
  GroupRules copy = *this;
  if (!request_) return copy;
  const auto place = std::ranges::find(rules_, request_.get()) - rules_.begin();
  copy.rules_.erase(copy.rules_.begin() + place);
  copy.origins_.erase(copy.origins_.begin() + place);
  copy.request_.reset();
  return copy;
}

bool GroupRules::has_per_cpu() const {
  const auto is_per_cpu = [](auto kind) { return kind == policy::Limit::Kind::per_cpu; };
  return std::ranges::any_of(rules_, [&](const policy::Rule* rule) {
    return policy::has_limit(rule->limits, is_per_cpu) || policy::has_limit(rule->backstop, is_per_cpu) ||
           policy::has_limit(rule->may_request, is_per_cpu);
  });
}

ResolvedLimits GroupRules::limits_on(const Device& device) const {
  ResolvedLimits limits;
  for (const Resource resource : kResources) {
    const std::optional<Count> most = has_reserve_ ? device.unreserved(resource) : std::nullopt;
    if (!most) continue;
    const model::LimitOrigin origin{model::LimitOrigin::Kind::reserve, device.rule.source, ""};
    limits.unreserved[resource] = ResolvedLimit{*most, std::make_shared<model::LimitOrigin>(origin)};
  }
  if (rules_.empty()) return limits;
  const policy::Settings settings = policy::resolve(rules_, device.name, sizes_on(device), doubtful_);
  const auto origin_of = [&](const policy::Rule* rule) {
    return origins_[std::ranges::find(rules_, rule) - rules_.begin()];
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
