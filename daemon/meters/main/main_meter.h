// The daemon's one meter. It puts the kernel meter in charge while that can run, and else the shim's.
//
// Beside the kernel meter, the shim's keeps only the limits of `rdmactl run`, and the peaks and refusals from before
// the kernel meter's time.
#pragma once

#include "daemon/meters/shim/shim_meter.h"

namespace rdmacg::daemon {

class MainMeter final : public Meter {
 public:
  // If the policy asks for the kernel meter, that has been tried when this returns.
  MainMeter(const MeterParts& parts, store::StateLog& state, const store::SavedState& saved, Worker& worker,
            Heartbeat& heartbeat);

  // Jobs reach it through the runtime folder: by this socket, and by flag files.
  void listen(Fd socket) { shim_->listen(std::move(socket)); }
  void write_flags() const { shim_->write_flags(); }

  [[nodiscard]] model::MeterTraits traits() const override { return in_charge().traits(); }
  void apply_limits(const Group& group) override;
  void tighten_limits(const Group& group) override;
  void forget(const Group& group) override;
  void take_news() override;
  [[nodiscard]] bool has_all_counts() const override { return !has_unread_tables_; }
  [[nodiscard]] bool has_seen_end_of(const Group& group) const override { return in_charge().has_seen_end_of(group); }
  void catch_up(Source::Callback done) override;
  void sample(const Group& top) override;
  [[nodiscard]] std::optional<Counts> counts(const Group& group, const Device& device) const override;
  [[nodiscard]] PerResource<Count> parts(const Group& group, const Device& device) const override {
    return traits().is_enforcing ? in_charge().parts(group, device) : shim_->parts(group, device);
  }
  [[nodiscard]] std::vector<ContextUse> contexts(const Group& top) const override { return in_charge().contexts(top); }
  [[nodiscard]] model::Connections connections(const Group& group) const override {
    return in_charge().connections(group);
  }
  void audit(bool quick, std::function<void(model::AuditReport)> done) override {
    in_charge().audit(quick, std::move(done));
  }
  void describe(model::Description& description) const override;

 private:
  [[nodiscard]] Meter& in_charge() const;
  void start(Heartbeat& heartbeat);
  void attach(const std::string& loaders_words);
  void review();
  void hand_over();
  void retire_older();
  [[nodiscard]] bool awaits_older() const;
  void read_left_tables();
  void detach();
  void load_if_due();
  void set_absence(std::string reason);

  MeterParts parts_;
  store::StateLog& state_;
  policy::MeterChoice choice_;
  Fd lock_;                                  // valid while the kernel meter is wanted, and ours to have
  std::string absence_;                      // why it is wanted and not running
  std::optional<std::uint64_t> tried_with_;  // the version of the devices at the last load
  bool is_loading_ = false;
  bool has_unread_tables_ = false;  // that an earlier meter has left, or will once it is retired
  bool may_have_older_ = true;      // a meter whose tables have an older format
  std::unique_ptr<KernelMeter> kernel_;
  std::unique_ptr<ShimMeter> shim_;
  Source review_;
  AfterEachTurn after_each_turn_;
  std::optional<Worker> loader_;
};

}  // namespace rdmacg::daemon
