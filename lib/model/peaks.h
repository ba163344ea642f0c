// The highest peaks of many groups, from which `rdmactl suggest` makes limits.
#pragma once

#include "model/group_report.h"

namespace rdmacg::model {

// Of the groups that had the same preset and rules.
struct Peaks {
  std::string preset;
  std::vector<RuleMatch> rules;
  std::string cgroup;  // their path, if they were sorted by that too
  std::string device;  // a glob: only these devices were counted
  Count cgroups = 0;
  Count refused = 0;  // how many of them had a refusal
  PerResource<Count> highest;

  bool operator==(const Peaks&) const = default;
};

void to_json(nlohmann::json& json, const Peaks& peaks);
void from_json(const nlohmann::json& json, Peaks& peaks);

}  // namespace rdmacg::model
