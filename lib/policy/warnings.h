// What is valid in a policy, but is unlikely to do what its author meant.
#pragma once

#include "policy/policy.h"

namespace rdmacg::policy {

// Each starts with "FILE:LINE: ". They depend on the policy alone, not on the node.
std::vector<std::string> warnings(const Policy& policy);

}  // namespace rdmacg::policy
