// How a guarantee divides a table, and how much of it is due to one workload.
#pragma once

#include "policy/policy.h"

namespace rdmacg::policy {

struct Split {
  Count guaranteed = 0;  // is given out in parts
  Count pool = 0;

  bool operator==(const Split&) const = default;
};

// Empty if the table has no guarantee, or no known size. `outside_use` is what the kernel itself holds.
std::optional<Split> split_of(const DeviceRule& rule, Resource resource, std::optional<Count> capacity,
                              Count outside_use);

// So that a weight fits in 32 bits.
inline constexpr Count kMostNodeCpus = 8192;
inline constexpr Count kMostNodeGpus = 128;

// Shares of a node are whole numbers, so that the parts of a full node add up exactly.
class NodeSize {
 public:
  NodeSize() = default;
  NodeSize(Count cpus, Count gpus)
      : cpus_(std::clamp<Count>(cpus, 1, kMostNodeCpus)), gpus_(std::min(gpus, kMostNodeGpus)) {}

  // With what the policy says in place of what was found.
  [[nodiscard]] NodeSize under(const Policy& policy) const {
    return {policy.node_cpus().value_or(cpus_), policy.node_gpus().value_or(gpus_)};
  }

  [[nodiscard]] Count cpus() const { return cpus_; }
  [[nodiscard]] Count gpus() const { return gpus_; }
  // Its share of the CPUs, or on a node with GPUs the mean of its two shares, times whole().
  [[nodiscard]] Count weight_of(double cpus, Count gpus) const;
  [[nodiscard]] Count whole() const { return weight_of(static_cast<double>(cpus_), gpus_); }
  [[nodiscard]] Count part_of(Count guaranteed, Count weight) const {
    return guaranteed / whole() * weight + guaranteed % whole() * weight / whole();
  }

 private:
  Count cpus_ = 1;
  Count gpus_ = 0;
};

// From the label, such as "4" or "0.25".
std::optional<double> cpus_of(const model::Labels& labels);

}  // namespace rdmacg::policy
