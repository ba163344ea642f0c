// What a policy would have done to jobs that are on record.
#pragma once

#include "model/group_report.h"
#include "policy/matcher.h"
#include "policy/policy.h"

namespace rdmacg::cli {

// Whether the group's own limit, which is then in `usage`, refused it.
bool met_own_limit(Resource resource, const model::Usage& usage);

class Replay {
 public:
  // The size of a device's table, as the device gives it.
  using Tables = std::function<std::optional<Count>(const std::string& device, Resource resource)>;

  // The policy must outlive it.
  Replay(const policy::Policy& policy, Tables tables);

  struct Excess {
    std::string device;
    Resource resource;
    Count peak;
    Count limit;
    const policy::Rule* rule;  // null if the job's request gave the limit
    bool was_refused;          // so it wanted more than its peak
    std::string guarantee;     // its place in the policy, if `limit` is its part and what the pool had left

    [[nodiscard]] double factor() const { return static_cast<double>(peak) / static_cast<double>(limit + 1); }
  };

  // Of the group's own enforced limits that it passed or tried to, the one passed by the largest factor.
  // A limit for each CPU is passed by no group whose CPUs are not on record.
  [[nodiscard]] std::optional<Excess> excess_of(const model::GroupReport& group) const;

  // By a rule for it or for an ancestor.
  [[nodiscard]] bool may_use_reserve(const model::GroupReport& group) const;

 private:
  [[nodiscard]] policy::RuleChain chain_at(const policy::Matcher::State& state, const model::GroupReport& group) const;

  std::vector<const policy::Rule*> rules_;
  std::vector<policy::DeviceRule> devices_;
  Tables tables_;
  policy::Matcher matcher_;
};

}  // namespace rdmacg::cli
