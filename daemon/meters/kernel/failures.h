// Takes the reports that the kernel programs leave, and hands them to the Recorder as failures.
// A report stays in the kernel, stamped with its event, until that is on disk. So each occurrence is counted once,
// wherever the daemon is killed.
#pragma once

#include "daemon/io/waiters.h"
#include "daemon/meters/kernel/counter_map.h"
#include "daemon/meters/parts.h"

namespace rdmacg::daemon {

class Meter;

class KernelFailures {
 public:
  // How many occurrences of each report the Recorder has, by slot.
  using Taken = std::map<std::uint32_t, std::uint32_t>;

  KernelFailures(std::shared_ptr<const Loaded> loaded, CounterMap& counters, const Origins& origins,
                 const MeterParts& parts, const Meter* meter = nullptr);

  void take_news();

  // An earlier daemon's stamp must stay until its event is on disk, so further repeats of that report wait till then.
  void when_resumed(Source::Callback done);
  void resume();

  [[nodiscard]] const Taken& taken() const { return taken_; }
  // Frees the reports that have not been repeated since they stood so.
  void free(const Taken& on_disk);

  // The process's last failure with that errno of a create that takes `amounts`. Null if none is recent.
  [[nodiscard]] const Failure* latest_of(pid_t pid, const Amounts& amounts, int error) const;

 private:
  struct Numbered {
    std::uint64_t number;
    Failure failure;
  };
  using Latest = std::map<std::pair<pid_t, Resource>, Numbered>;

  // All the ranks of a job meet its limit at once. A cgroup that began later than another has a list of its own.
  using Holdings = std::map<std::tuple<const CounterMap::Binding*, Resource, __u64>, std::vector<Holding>>;

  void take(std::uint32_t slot, Holdings& holdings);
  void record(Failure failure, const bpf::Report& report, Holdings& holdings);
  std::optional<Failure> failure_of(const bpf::Report& report);
  void count_refusals(std::uint32_t leaf, Resource key, Count count) const;
  [[nodiscard]] std::optional<model::Breach> full_rdma_max(const Failure& failure,
                                                           const CounterMap::Binding& leaf) const;
  [[nodiscard]] std::vector<Holding> holdings_below(const CounterMap::Binding& top, Resource resource,
                                                    __u64 time) const;

  const Meter* meter_;  // null for the tables of one that has gone
  std::shared_ptr<const Loaded> shared_loaded_;
  const Loaded& loaded_;
  CounterMap& counters_;
  const Origins& origins_;
  const DeviceList& devices_;
  const GroupTree& tree_;
  const RdmaController& controller_;
  Recorder& recorder_;
  Taken taken_;
  std::set<std::uint32_t> held_back_;
  std::shared_ptr<Waiters> awaiting_ = std::make_shared<Waiters>(std::chrono::seconds(1));
  std::uint64_t numbered_ = 0;
  Latest latest_;
  Latest older_;
  Clock::time_point latest_since_;
};

}  // namespace rdmacg::daemon
