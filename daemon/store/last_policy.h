// A copy of the policy files that were last in force, for a start at which the files are bad.
#pragma once

#include "policy/reader.h"

namespace rdmacg::store {

// `policy_path` is the main file's: a copy that was made for another is not returned.
Result<> save_last_policy(const std::string& state_dir, const std::string& policy_path,
                          const std::vector<policy::Source>& sources);
std::optional<std::vector<policy::Source>> read_last_policy(const std::string& state_dir,
                                                            const std::string& policy_path);

}  // namespace rdmacg::store
