// A policy, arranged for matching. It never changes, so it can be built on another thread.
#pragma once

#include <memory>

#include "model/event.h"
#include "policy/automaton.h"
#include "policy/matcher.h"
#include "policy/policy.h"
#include "policy/presets.h"

namespace rdmacg::daemon {

// A rule, and what the limits that it sets say of their origin.
struct AppliedRule {
  const policy::Rule* rule;
  std::shared_ptr<const model::LimitOrigin> origin;
  bool needs_job_facts;
};

bool counts_cpus(const policy::Rule& rule);

class Rulebook {
 public:
  explicit Rulebook(policy::Policy policy);
  Rulebook(const Rulebook&) = delete;
  Rulebook& operator=(const Rulebook&) = delete;

  [[nodiscard]] const policy::Policy& policy() const { return policy_; }
  [[nodiscard]] const std::string& fingerprint() const { return fingerprint_; }
  [[nodiscard]] const std::vector<AppliedRule>& rules() const { return rules_; }

  // Whether an enforced rule has one.
  [[nodiscard]] bool has_backstop() const { return has_backstop_; }
  // Whether a rule, a reserve or a guarantee can refuse anything.
  [[nodiscard]] bool enforces_limits() const { return enforces_limits_; }
  // A policy that only observes as a whole keeps no reserve.
  [[nodiscard]] bool enforces_reserve() const { return enforces_reserve_; }
  [[nodiscard]] bool has_guarantee() const { return has_guarantee_; }
  [[nodiscard]] bool needs_outside_use() const { return enforces_reserve_ || has_guarantee_; }
  // Whether a limit or a part depends on the size of a cpuset.
  [[nodiscard]] bool follows_cpusets() const { return follows_cpusets_; }
  // Whether jobs are refused while the daemon is lost. A policy that only observes refuses nothing, even then.
  [[nodiscard]] bool denies_on_loss() const { return denies_on_loss_; }

  // It matches the presets too, whether or not a rule names them.
  [[nodiscard]] const policy::Matcher& matcher() const { return matcher_; }
  [[nodiscard]] std::vector<AppliedRule> rules_at(const policy::Matcher::State& state) const;
  [[nodiscard]] const policy::Preset* preset_at(const policy::Matcher::State& state) const;
  // For the kernel meter. Empty if the policy does not ask for that, or is too large for its tables.
  [[nodiscard]] const std::optional<policy::Automaton>& automaton() const { return automaton_; }

 private:
  policy::Policy policy_;
  std::string fingerprint_;
  std::vector<AppliedRule> rules_;
  policy::Matcher matcher_;  // numbers past the last rule stand for the presets
  std::optional<policy::Automaton> automaton_;
  bool has_backstop_ = false;
  bool enforces_limits_ = false;
  bool enforces_reserve_ = false;
  bool has_guarantee_ = false;
  bool follows_cpusets_ = false;
  bool denies_on_loss_ = false;
};

}  // namespace rdmacg::daemon
