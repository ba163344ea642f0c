// The rules of one group, and the limits that they come to on a device.
#pragma once

#include "daemon/devices/device.h"
#include "daemon/groups/group.h"
#include "daemon/groups/rulebook.h"

namespace rdmacg::daemon {

struct ResolvedLimit {
  Count value;
  std::shared_ptr<const model::LimitOrigin> origin;
  bool is_provisional = false;  // the kernel meter gives a new cgroup a higher one, until the daemon has seen it
};

struct ResolvedLimits {
  using Set = PerResource<std::optional<ResolvedLimit>>;

  Set enforced;
  Set observed;
  Set backstop;
  std::optional<Count> terminate_after;
};

inline std::optional<Count> value_of(const std::optional<ResolvedLimit>& limit) {
  return limit ? std::optional(limit->value) : std::nullopt;
}

// The limit or the backstop, whichever is tighter. The kernel meter enforces both itself.
inline const std::optional<ResolvedLimit>& binding_limit(const ResolvedLimits& limits, Resource resource) {
  const auto& backstop = limits.backstop[resource];
  const auto& enforced = limits.enforced[resource];
  return backstop && (!enforced || backstop->value < enforced->value) ? backstop : enforced;
}

// Valid until the tree changes.
class GroupRules {
 public:
  // `matched` are the policy's rules for the group. `count_cpus` is called at most once.
  GroupRules(const Group& group, std::vector<AppliedRule> matched, std::function<Count()> count_cpus);

  // In order, ending with the group's overrides.
  [[nodiscard]] const std::vector<const policy::Rule*>& all() const { return rules_; }
  [[nodiscard]] bool has_per_cpu() const;
  [[nodiscard]] ResolvedLimits limits_on(const Device& device) const;

 private:
  std::vector<const policy::Rule*> rules_;
  std::vector<std::shared_ptr<const model::LimitOrigin>> origins_;  // of each
  std::function<Count()> count_cpus_;
  mutable std::optional<Count> cpus_;
};

}  // namespace rdmacg::daemon
