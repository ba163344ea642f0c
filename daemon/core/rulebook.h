// The policy in force, arranged to answer what holds for a group.
#pragma once

#include "daemon/core/group.h"
#include "host/cgroups.h"
#include "host/devices.h"

namespace rdmacg::daemon {

class Rulebook {
 public:
  Rulebook(const host::Hierarchy& hierarchy, host::Devices& devices) : hierarchy_(hierarchy), devices_(devices) {}

  // Every group must be matched again afterwards.
  void replace(policy::Policy policy);

  [[nodiscard]] const policy::Policy& policy() const { return policy_; }
  [[nodiscard]] const std::vector<const policy::Rule*>& rules() const { return rules_; }

  // Whether a rule depends on what is written to cgroups' files.
  [[nodiscard]] bool follows_files() const { return follows_files_; }

  // Empty if neither a rule nor a preset can match the child or anything below it.
  [[nodiscard]] policy::Matcher::State step(const Group& parent, std::string_view name) const;

  // Fills in which rules and preset match it, and which job it is. Its parent comes first.
  void match(Group& group) const;

  // In order, ending with its overrides.
  [[nodiscard]] std::vector<const policy::Rule*> rules_of(const Group& group) const;

  [[nodiscard]] policy::Settings settings(Group& group, const std::string& device) const;
  [[nodiscard]] ledger::Limits limits(Group& group, const std::string& device) const;

 private:
  const host::Hierarchy& hierarchy_;
  host::Devices& devices_;
  policy::Policy policy_;
  std::vector<const policy::Rule*> rules_;  // in policy_
  policy::Matcher matcher_;                 // numbers past the last rule stand for the presets
  bool follows_files_ = false;
};

}  // namespace rdmacg::daemon
