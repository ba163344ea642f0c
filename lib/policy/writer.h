#pragma once

#include "policy/policy.h"

namespace rdmacg::policy {

// A policy file, one rule to a line, that parse_file reads back the same.
std::string to_file_text(const File& file);

}  // namespace rdmacg::policy
