#pragma once

#include "policy/policy.h"

namespace rdmacg::policy {

// A policy file, one rule to a line, that parse_file reads back the same.
std::string to_file_text(const File& file);

// The member of a policy that gives one table its real size.
std::string capacity_line(const std::string& device, Resource table, Count size);

}  // namespace rdmacg::policy
