// Takes the reports that the kernel programs leave, and hands them to the Recorder as failures.
#pragma once

#include "daemon/events/recorder.h"
#include "daemon/meters/backstop.h"
#include "daemon/meters/kernel/node_map.h"

namespace rdmacg::daemon {

// Fills in whose limit it is and, if it is still in force, where it comes from.
model::Breach breach_at(const GroupTree& tree, const Group& group, const Device& device, Resource resource,
                        bool is_observed, Count limit, Count held);

class KernelFailures {
 public:
  KernelFailures(const Loaded& loaded, NodeMap& nodes, const GroupTree& tree, const Backstop& backstop,
                 Recorder& recorder)
      : loaded_(loaded), nodes_(nodes), tree_(tree), backstop_(backstop), recorder_(recorder) {}

  void take_news();

  // The process's last failure with that errno of a create that takes `amounts`. Null if none is recent.
  [[nodiscard]] const Failure* latest_of(pid_t pid, const Amounts& amounts, int error) const;

 private:
  struct Numbered {
    std::uint64_t number;
    Failure failure;
  };
  using Latest = std::map<std::pair<pid_t, Resource>, Numbered>;

  std::optional<Failure> failure_of(const bpf::Report& report);
  void count_refusals(std::uint32_t leaf, Resource key, Count count) const;
  [[nodiscard]] std::optional<model::Breach> full_rdma_max(const Failure& failure, const NodeMap::Binding& leaf) const;
  [[nodiscard]] std::vector<Holding> holdings_below(const NodeMap::Binding& top, Resource resource, __u64 time) const;

  const Loaded& loaded_;
  NodeMap& nodes_;
  const GroupTree& tree_;
  const Backstop& backstop_;
  Recorder& recorder_;
  std::uint64_t taken_ = 0;
  Latest latest_;
  Latest older_;
  Clock::time_point latest_since_;
};

}  // namespace rdmacg::daemon
