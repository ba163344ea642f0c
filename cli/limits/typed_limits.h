// Limits as people type them after `rdmactl set CGROUP`.
#pragma once

#include "policy/limit.h"

namespace rdmacg::cli {

struct TypedLimits {
  std::optional<std::string> device;
  policy::LimitSet limits;
  bool is_rescue = false;  // all=max
};

// Takes "[DEVICE] KEY=VALUE...", which is also a line of the kernel's rdma.max. It does not matter how the shell
// divided that into arguments, and commas may separate the limits.
Result<TypedLimits> parse_typed_limits(const std::vector<std::string>& arguments);

// Devices are numbered and resources are not, so this tells a device from a mistyped key.
bool looks_like_device(std::string_view word);

}  // namespace rdmacg::cli
