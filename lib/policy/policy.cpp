#include "policy/policy.h"

#include "base/text.h"
#include "policy/writer.h"

namespace rdmacg::policy {
namespace {

// No value is the loosest, also where no rule has set one.
void loosen(Setting& setting, std::optional<Count> value, const Rule* rule) {
  if (setting.rule == nullptr) {
    setting = {std::nullopt, rule};
  } else if (setting.value && (!value || *value > *setting.value)) {
    setting = {value, rule};
  }
}

// Without a bound, a job can ask for no more than its limit. So any bound is looser than none.
void loosen_bound(Setting& bound, std::optional<Count> value, const Rule* rule) {
  if (bound.rule == nullptr || (bound.value && (!value || *value > *bound.value))) bound = {value, rule};
}

// Asking for more never gives a job less than it would have had.
void apply_request(const Rule& request, const PerResource<Setting>& bounds, const Sizes& sizes,
                   const std::vector<const Rule*>& doubtful, PerResource<Setting>& limits) {
  for (const Resource resource : kResources) {
    const std::optional<Limit>& asked = request.limits[resource];
    const Setting& bound = bounds[resource];
    Setting& limit = limits[resource];
    const bool may_be_unbound = bound.rule == nullptr || std::ranges::count(doubtful, bound.rule) != 0;
    if (!asked || says_nothing(*asked, sizes) || (!limit.value && may_be_unbound)) continue;
    std::optional<Count> most = bound.rule == nullptr ? limit.value : bound.value;
    if (most && limit.rule != nullptr) most = limit.value ? std::optional(std::max(*most, *limit.value)) : std::nullopt;
    if (request.is_assumed && (most == limit.value || !limit.value)) continue;
    limit = {tighter(evaluate(*asked, resource, sizes), most), &request};
  }
}

}  // namespace

bool Rule::needs_job_facts() const { return !match.empty() || may_request != LimitSet{} || counts_gpus(); }

bool Rule::counts_gpus() const {
  const auto is_per_gpu = [](Limit::Kind kind) { return kind == Limit::Kind::per_gpu; };
  return has_limit(limits, is_per_gpu) || has_limit(backstop, is_per_gpu) || has_limit(may_request, is_per_gpu);
}

Rule rescue_rule() {
  Rule rule;
  rule.limits.values.fill(Limit{Limit::Kind::max});
  return rule;
}

bool is_rescue(const Rule& rule) { return rule.limits == rescue_rule().limits; }

std::vector<const Rule*> Policy::rules() const {
  std::vector<const Rule*> all;
  for (const File& file : files) {
    for (const Rule& rule : file.rules) all.push_back(&rule);
  }
  return all;
}

std::vector<DeviceRule> Policy::devices() const {
  std::vector<DeviceRule> all;
  for (const File& file : files) all.insert(all.end(), file.devices.begin(), file.devices.end());
  return all;
}

bool Policy::has_reserve() const {
  return std::ranges::any_of(devices(), [](const DeviceRule& entry) { return entry.reserve != LimitSet{}; });
}

bool Policy::has_guarantee() const {
  return std::ranges::any_of(devices(), [](const DeviceRule& entry) { return entry.guarantee != LimitSet{}; });
}

DeviceRule merge_for(const std::vector<DeviceRule>& entries, std::string_view device) {
  DeviceRule merged;
  for (const DeviceRule& entry : entries) {
    if (!glob_matches(entry.device, device)) continue;
    if (entry.reserve != LimitSet{}) merged.source = entry.source;
    for (const Resource resource : kResources) {
      if (entry.capacity[resource]) merged.capacity[resource] = entry.capacity[resource];
      if (entry.reserve[resource]) merged.reserve[resource] = entry.reserve[resource];
      const bool is_enforced = merged.guarantee[resource] && !merged.observes[resource];
      if (!entry.guarantee[resource] || (entry.observes[resource] && is_enforced)) continue;
      merged.guarantee[resource] = entry.guarantee[resource];
      merged.observes[resource] = entry.observes[resource];
      merged.guarantee_source = entry.source;
    }
  }
  return merged;
}

File Policy::merged() const {
  File whole{.mode = mode(),
             .on_daemon_loss = on_daemon_loss(),
             .cgroup_hierarchy = cgroup_hierarchy(),
             .unsafe_backstops = unsafe_backstops(),
             .meter = meter(),
             .devices = devices(),
             .node_cpus = node_cpus(),
             .node_gpus = node_gpus()};
  for (const Rule* rule : rules()) whole.rules.push_back(*rule);
  return whole;
}

// FNV-1a, because std::hash may differ from one build to the next.
std::string fingerprint(const Policy& policy) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : to_file_text(policy.merged())) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

RuleChain chain_for(const std::vector<const Rule*>& named, const model::JobFacts& facts, const model::JobName& job) {
  RuleChain chain{.gpus = is_unknown("gpus", facts.labels, job) ? kUnknownGpus : gpus_of(facts.labels)};
  for (const Rule* rule : named) {
    const Applies verdict = applies(rule->match, facts.labels, job);
    (verdict == Applies::no ? chain.misfits : chain.rules).push_back(rule);
    if (verdict == Applies::maybe) chain.doubtful.push_back(rule);
  }
  const bool is_assumed = facts.request.empty() && has_unknown_request(facts.labels, job);
  if (chain.rules.empty() || (facts.request.empty() && !is_assumed)) return chain;
  chain.request = std::make_shared<Rule>(
      Rule{.limits = is_assumed ? rescue_rule().limits : parse_request(facts.request).value_or(LimitSet()),
           .is_request = true,
           .is_assumed = is_assumed});
  chain.rules.push_back(chain.request.get());
  return chain;
}

Settings resolve(const std::vector<const Rule*>& rules, std::string_view device, const Sizes& sizes,
                 const std::vector<const Rule*>& doubtful) {
  Settings settings;
  PerResource<Setting> observed_bounds;
  for (const Rule* rule : rules) {
    if (!glob_matches(rule->device, device)) continue;
    const bool is_doubtful = std::ranges::find(doubtful, rule) != doubtful.end();
    const auto apply = [&](const LimitSet& limits, PerResource<Setting>& into, decltype(loosen) in_doubt = loosen) {
      for (const Resource resource : kResources) {
        const std::optional<Limit>& limit = limits[resource];
        if (!limit || says_nothing(*limit, sizes)) continue;
        const std::optional<Count> value = evaluate(*limit, resource, sizes);
        if (is_doubtful) {
          in_doubt(into[resource], value, rule);
        } else {
          into[resource] = {value, rule};
        }
      }
    };
    if (rule->is_request) {
      apply_request(*rule, settings.may_request, sizes, doubtful, settings.enforced);
      apply_request(*rule, observed_bounds, sizes, doubtful, settings.observed);
      continue;
    }
    // It refuses nothing, so it holds in either mode.
    if (rule->may_use_reserve && (*rule->may_use_reserve || !is_doubtful))
      settings.may_use_reserve = *rule->may_use_reserve ? rule : nullptr;
    if (rule->mode == Mode::observe) {
      apply(rule->limits, settings.observed);
      apply(rule->may_request, observed_bounds, loosen_bound);
      continue;
    }
    apply(rule->limits, settings.enforced);
    apply(rule->may_request, settings.may_request, loosen_bound);
    apply(rule->backstop, settings.backstop);
    if (!rule->terminate_after) continue;
    const std::optional<Count> streak = rule->terminate_after == Count{0} ? std::nullopt : rule->terminate_after;
    if (is_doubtful) {
      loosen(settings.terminate_after, streak, rule);
    } else {
      settings.terminate_after = {streak, rule};
    }
  }
  return settings;
}

}  // namespace rdmacg::policy
