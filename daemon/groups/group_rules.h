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
  policy::Limit written;
};

struct ResolvedLimits {
  using Set = PerResource<std::optional<ResolvedLimit>>;

  Set enforced;
  Set observed;
  Set backstop;
  std::optional<Count> terminate_after;
  Set unreserved;  // only of the root: where processes together stop
  Set may_request;
  PerResource<bool> may_request_any;
  std::shared_ptr<const model::LimitOrigin> may_use_reserve;  // what lets it, if anything does
};

inline std::optional<Count> value_of(const std::optional<ResolvedLimit>& limit) {
  return limit ? std::optional(limit->value) : std::nullopt;
}

// Valid until the tree changes.
class GroupRules {
 public:
  // `matches` is the group's place in the rulebook's matcher. `count_cpus` is called at most once.
  GroupRules(const Group& group, const Rulebook& rulebook, const policy::Matcher::State& matches,
             std::function<Count()> count_cpus);

  // In order: the policy's rules, the job's request, a rescue of an ancestor, and the group's overrides.
  [[nodiscard]] const std::vector<const policy::Rule*>& all() const { return chain_.rules; }
  // The rules that name its cgroup, and that its labels do not fit.
  [[nodiscard]] const std::vector<const policy::Rule*>& misfits() const { return chain_.misfits; }
  [[nodiscard]] GroupRules without_request() const;
  [[nodiscard]] bool has_per_cpu() const;
  // Whether its limits depend on more than its path and its cpuset.
  [[nodiscard]] bool is_particular() const { return is_particular_; }
  // What the job asked for. Empty for "max", and where it did not ask.
  [[nodiscard]] std::optional<Count> asked_for(const Device& device, Resource resource) const;
  [[nodiscard]] ResolvedLimits limits_on(const Device& device) const;

 private:
  void add_override(const policy::Rule& rule, const Group& owner);
  void note_origin(const policy::Rule& rule, model::LimitOrigin origin);
  [[nodiscard]] policy::Sizes sizes_on(const Device& device) const;

  policy::RuleChain chain_;
  std::vector<AppliedRule> origins_;  // of its rules, and of its misfits
  bool is_particular_ = false;
  bool has_reserve_;
  std::function<Count()> count_cpus_;
  mutable std::optional<Count> cpus_;
};

}  // namespace rdmacg::daemon
