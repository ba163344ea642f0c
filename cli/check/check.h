#pragma once

#include "policy/policy.h"

namespace rdmacg::cli {

// Of likely mistakes in the policy that was read from `path`, and in the folder of its drop-ins.
std::vector<std::string> policy_warnings(const std::string& path, const policy::Policy& policy);
// The same, which it also prints on stderr.
std::vector<std::string> print_warnings(const std::string& path, const policy::Policy& policy);

// "2 rules and a guarantee"
std::string contents_of(const policy::Policy& policy);

}  // namespace rdmacg::cli
