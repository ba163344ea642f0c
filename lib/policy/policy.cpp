#include "policy/policy.h"

#include "base/text.h"
#include "policy/writer.h"

namespace rdmacg::policy {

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
    for (const Resource resource : kResources) {
      if (entry.capacity[resource]) merged.capacity[resource] = entry.capacity[resource];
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
  for (const Rule* rule : rules) {
    if (!glob_matches(rule->device, device)) continue;
    const auto apply = [&](const LimitSet& limits, PerResource<Setting>& into) {
      for (const Resource resource : kResources) {
        if (const auto& limit = limits[resource]) into[resource] = {evaluate(*limit, resource, sizes), rule};
      }
    };
    if (rule->mode == Mode::observe) {
      apply(rule->limits, settings.observed);
      continue;
    }
    apply(rule->limits, settings.enforced);
    apply(rule->backstop, settings.backstop);
    if (rule->terminate_after) {
      settings.terminate_after = {rule->terminate_after == Count{0} ? std::nullopt : rule->terminate_after, rule};
    }
  }
  return settings;
}

}  // namespace rdmacg::policy
