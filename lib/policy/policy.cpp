#include "policy/policy.h"

#include "base/text.h"
#include "policy/writer.h"

namespace rdmacg::policy {
namespace {

// Asking for more never gives a job less than it would have had.
void apply_request(const Rule& request, const PerResource<Setting>& bounds, const Sizes& sizes,
                   PerResource<Setting>& limits) {
  for (const Resource resource : kResources) {
    const std::optional<Limit>& asked = request.limits[resource];
    const Setting& bound = bounds[resource];
    Setting& limit = limits[resource];
    if (!asked || says_nothing(*asked, sizes) || (!limit.value && bound.rule == nullptr)) continue;
    std::optional<Count> most = bound.rule == nullptr ? limit.value : bound.value;
    if (most && limit.rule != nullptr) most = limit.value ? std::optional(std::max(*most, *limit.value)) : std::nullopt;
    limit = {tighter(evaluate(*asked, resource, sizes), most), &request};
  }
}

}  // namespace

bool Rule::needs_job_facts() const {
  const auto is_per_gpu = [](Limit::Kind kind) { return kind == Limit::Kind::per_gpu; };
  return !match.empty() || may_request != LimitSet{} || has_limit(limits, is_per_gpu) ||
         has_limit(backstop, is_per_gpu);
}

Rule rescue_rule() {
  Rule rule{.may_use_reserve = true};
  rule.limits.values.fill(Limit{Limit::Kind::max});
  return rule;
}

bool is_rescue(const Rule& rule) { return rule.may_use_reserve == true && rule.limits == rescue_rule().limits; }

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

DeviceRule merge_for(const std::vector<DeviceRule>& entries, std::string_view device) {
  DeviceRule merged;
  for (const DeviceRule& entry : entries) {
    if (!glob_matches(entry.device, device)) continue;
    if (entry.reserve != LimitSet{}) merged.source = entry.source;
    for (const Resource resource : kResources) {
      if (entry.capacity[resource]) merged.capacity[resource] = entry.capacity[resource];
      if (entry.reserve[resource]) merged.reserve[resource] = entry.reserve[resource];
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
             .devices = devices()};
  for (const Rule* rule : rules()) whole.rules.push_back(*rule);
  return whole;
}

// FNV-1a, because std::hash may differ from one build to the next.
std::string fingerprint(const Policy& policy) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : to_file_text(policy.merged())) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

Settings resolve(const std::vector<const Rule*>& rules, std::string_view device, const Sizes& sizes) {
  Settings settings;
  PerResource<Setting> observed_bounds;
  for (const Rule* rule : rules) {
    if (!glob_matches(rule->device, device)) continue;
    const auto apply = [&](const LimitSet& limits, PerResource<Setting>& into) {
      for (const Resource resource : kResources) {
        const std::optional<Limit>& limit = limits[resource];
        if (limit && !says_nothing(*limit, sizes)) into[resource] = {evaluate(*limit, resource, sizes), rule};
      }
    };
    if (rule->is_request) {
      apply_request(*rule, settings.may_request, sizes, settings.enforced);
      apply_request(*rule, observed_bounds, sizes, settings.observed);
      continue;
    }
    // It refuses nothing, so it holds in either mode.
    if (rule->may_use_reserve) settings.may_use_reserve = *rule->may_use_reserve ? rule : nullptr;
    if (rule->mode == Mode::observe) {
      apply(rule->limits, settings.observed);
      apply(rule->may_request, observed_bounds);
      continue;
    }
    apply(rule->limits, settings.enforced);
    apply(rule->may_request, settings.may_request);
    apply(rule->backstop, settings.backstop);
    if (rule->terminate_after) {
      settings.terminate_after = {rule->terminate_after == Count{0} ? std::nullopt : rule->terminate_after, rule};
    }
  }
  return settings;
}

}  // namespace rdmacg::policy
