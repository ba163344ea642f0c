// The meter of processes that load the shim. They count in shared pages, and ask us for credit.
#pragma once

#include "daemon/meters/shim/server.h"

namespace rdmacg::daemon {

class ShimMeter final : public Meter {
 public:
  // The worker is for questions that the kernel is slow to answer. Running jobs are adopted when this returns.
  // `kernel` is as for set_kernel_meter().
  ShimMeter(const MeterParts& parts, KernelMeter* kernel, store::StateLog& state, const store::SavedState& saved,
            Worker& worker, Heartbeat& heartbeat);
  ~ShimMeter() override;

  // In place of the socket before, which has been removed.
  void listen(Fd socket);
  // The files that tell a shim what to do without asking.
  void write_flags() const;

  // Leaves all but the limits of runs to the kernel meter, or only the counting if it cannot enforce. Null takes it all
  // back.
  void set_kernel_meter(KernelMeter* kernel);
  [[nodiscard]] bool has_kernel_meter() const { return requests_.has_kernel_meter(); }
  // Adds their peaks and refusals to ours.
  void keep(const std::vector<LeftCounts>& left);
  // The kernel meter has counted what the open contexts made so far, except for what they still hold.
  void restart_totals();

  [[nodiscard]] model::MeterTraits traits() const override {
    return {.kind = model::MeterKind::shim, .counts_gpu_memory = true};
  }
  void apply_limits(const Group& group) override;
  void tighten_limits(const Group& group) override { budgets_.apply_limits(group, Budgets::Keep::tighter); }
  void forget(const Group& group) override { budgets_.forget(group); }
  void catch_up(Source::Callback done) override;
  void sample(const Group& top) override { budgets_.sample(top); }
  [[nodiscard]] std::optional<Counts> counts(const Group& group, const Device& device) const override {
    return budgets_.counts(group, device);
  }
  [[nodiscard]] PerResource<Count> parts(const Group& group, const Device& device) const override {
    return budgets_.parts(group, device);
  }
  [[nodiscard]] std::vector<ContextUse> contexts(const Group& top) const override;
  void audit(bool quick, std::function<void(model::AuditReport)> done) override;
  void describe(model::Description& description) const override;

 private:
  void settle();

  std::string runtime_dir_;
  const host::Hierarchy& hierarchy_;
  const DeviceList& devices_;
  const GroupTree& tree_;
  Worker& worker_;
  Poller poller_;
  Budgets budgets_;
  Accounts accounts_;
  Recovery recovery_;
  Requests requests_;
  ShimServer server_;
  Source poller_source_;
  bool has_listened_ = false;
};

}  // namespace rdmacg::daemon
