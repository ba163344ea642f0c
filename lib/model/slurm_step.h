// What the daemon and rdmactl agree on, so that a Slurm step hears of each cause of refusal once.
#pragma once

#include <algorithm>
#include <array>

#include "base/result.h"
#include "base/text.h"
#include "model/event.h"

namespace rdmacg::model {

// Below the runtime folder. The plugin keeps a FIFO there for each running step, called JOB.STEP.
inline constexpr const char* kStepFolder = "steps";

// "0" or "batch"; empty outside a step. A part of a heterogeneous step has a cgroup such as step_0+1.
inline std::string_view step_of(std::string_view cgroup) {
  constexpr std::string_view kPrefix = "/step_";
  const std::size_t at = cgroup.find(kPrefix);
  if (at == std::string_view::npos) return {};
  cgroup.remove_prefix(at + kPrefix.size());
  return cgroup.substr(0, cgroup.find_first_of("+/"));
}

inline bool is_refusal(const Event& event) {
  using enum Cause;
  return std::ranges::count(std::array{limit, terminated, kernel_limit, meter_quota, shut_out, device_full},
                            event.cause) != 0 ||
         event.finding == "device_lost";
}

// The same for all ranks and devices, such as "limit:qp".
inline std::string cause_key(const Event& event) {
  return fmt::format("{}:{}", name_of(event.cause), key_of(event.resource));
}

}  // namespace rdmacg::model
