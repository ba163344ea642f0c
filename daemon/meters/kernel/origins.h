// Where limits come from, written into the meter's tables. A refusal then names its rule whenever it is read.
#pragma once

#include <span>
#include <unordered_map>

#include "bpf/tables.h"
#include "daemon/groups/group_rules.h"

namespace rdmacg::daemon {

class Origins {
 public:
  // `last` counts the origins that have been written.
  Origins(std::span<bpf::Origin> table, __u64& last);

  // 0 if it is too long. A new one takes the place of the oldest.
  __u16 number_of(const model::LimitOrigin& origin);
  // Empty if it has lost its place.
  [[nodiscard]] std::optional<model::LimitOrigin> find(std::uint32_t number) const;

  // Of what binding_limits() gives.
  bpf::Limits kernel_limits(const ResolvedLimits& resolved);

 private:
  std::span<bpf::Origin> table_;
  __u64& last_;
  std::unordered_map<std::string, __u16> numbers_;  // by text
};

}  // namespace rdmacg::daemon
