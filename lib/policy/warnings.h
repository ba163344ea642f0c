// What is valid in a policy, but is unlikely to do what its author meant.
#pragma once

#include "policy/policy.h"

namespace rdmacg::policy {

// Each starts with "FILE:LINE: ". They depend on the policy alone, not on the node.
std::vector<std::string> warnings(const Policy& policy);

// For a rule that is about to be added to a policy, so these have no "FILE:LINE: ".
std::vector<std::string> pattern_warnings(const Rule& rule);
std::vector<std::string> limit_warnings(const Rule& rule, const Policy& earlier);

}  // namespace rdmacg::policy
