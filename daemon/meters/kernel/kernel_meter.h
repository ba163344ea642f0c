// The meter of every process. Programs in the kernel count and refuse; the daemon gives them limits and reads counts.
#pragma once

#include "daemon/meters/kernel/connection_news.h"
#include "daemon/meters/kernel/guarantees.h"
#include "daemon/meters/kernel/readings.h"
#include "daemon/meters/kernel/recounter.h"
#include "daemon/meters/kernel/sweeper.h"

namespace rdmacg::daemon {

// Records the failures in the saved tables of a meter, and returns its counts. See loader/retirement.h.
void take_saved_tables(const std::shared_ptr<const Loaded>& saved, const MeterParts& parts,
                       const std::function<void(const std::vector<LeftCounts>&)>& keep);

class KernelMeter final : public Meter {
 public:
  // Goes on with the counts of the last daemon that had this runtime folder. Any others are dropped.
  // It goes on counting and enforcing when this is destroyed.
  KernelMeter(std::shared_ptr<const Loaded> loaded, const MeterParts& parts);

  [[nodiscard]] const Loaded& loaded() const { return *loaded_; }
  // Whether it has the contexts that are older than it is.
  [[nodiscard]] bool has_adopted_all() const { return was_counting_ || recounter_.has_adopted_all(); }
  // Whether it has looked for them since this daemon started.
  [[nodiscard]] bool has_scanned() const { return recounter_.has_adopted_all(); }
  // Frees the counters of devices that have been removed.
  [[nodiscard]] std::vector<LeftCounts> drop_ended_devices();
  // Counts and refuses no more.
  [[nodiscard]] std::vector<LeftCounts> stop();
  // After stop(), and once nobody can reach this meter.
  void release_waiters() {
    connections_.release_waiters();
    recounter_.release_waiters();
  }

  // For a shim that reports a failed create: what the kernel programs said of it. Valid until the next call.
  const Failure* latest_failure(pid_t pid, const Amounts& amounts, int error);
  // How much more of each resource the group could get now.
  [[nodiscard]] PerResource<std::optional<Count>> rooms(const Group& group, const Device& device) const;

  [[nodiscard]] model::MeterTraits traits() const override {
    return {.kind = model::MeterKind::kernel,
            .meters_every_process = true,
            .is_enforcing = loaded_->shared().facts.only_counts == 0};
  }
  void apply_limits(const Group& group) override { apply(group, false); }
  void tighten_limits(const Group& group) override { apply(group, true); }
  void forget(const Group& group) override;
  void take_news() override;
  [[nodiscard]] bool has_seen_end_of(const Group& group) const override { return connections_.has_seen_end_of(group); }
  void catch_up(Source::Callback done) override;
  void sample(const Group& top) override;
  [[nodiscard]] std::optional<Counts> counts(const Group& group, const Device& device) const override {
    return readings_.counts(group, device);
  }
  [[nodiscard]] PerResource<Count> parts(const Group& group, const Device& device) const override;
  [[nodiscard]] std::vector<ContextUse> contexts(const Group& top) const override;
  [[nodiscard]] model::Connections connections(const Group& group) const override { return connections_.report(group); }
  void audit(bool quick, std::function<void(model::AuditReport)> done) override;
  void describe(model::Description& description) const override;

 private:
  void on_wakeup();
  [[nodiscard]] std::vector<QpUser> qp_users() const;
  void apply(const Group& group, bool only_tighter);
  void write_limits(const CounterMap::Binding& binding, bool only_tighter);
  [[nodiscard]] bool needs_own_counters(const Group& group) const;
  void update_templates();
  void update_gates();

  std::shared_ptr<const Loaded> loaded_;
  DeviceList& devices_;
  GroupTree& tree_;
  bool watches_cpusets_;
  bool was_counting_;
  Origins origins_;
  bool has_applied_all_ = false;
  Guarantees guarantees_;
  CounterMap counters_;
  Readings readings_;
  KernelFailures failures_;
  Sweeper sweeper_;
  Recounter recounter_;
  ConnectionWatch connections_;
  Count contexts_ = 0;                                                      // on the node, at the last news
  std::pair<std::shared_ptr<const Rulebook>, std::uint64_t> templates_of_;  // and the version of the devices
  std::set<std::uint64_t> overridden_;                                      // groups with limits from `set`
  std::optional<bool> has_gates_;
  std::string template_problem_;
  std::string gate_problem_;
  Source wakeups_;
  Source rest_;
  Source gate_retry_;
};

}  // namespace rdmacg::daemon
