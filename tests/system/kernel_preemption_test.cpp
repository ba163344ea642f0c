// The kernel skips hooks on a CPU where a thread was preempted inside a gate, or inside a system call on a BPF map.
#include "tests/system/kernel.h"

namespace rdmacg::test {
namespace {

std::string preemption_mode() {
  const std::string modes = must_run(
      "mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug; "
      "cat /sys/kernel/debug/sched/preempt");
  return std::string(split(modes.substr(modes.find('(')), "()").at(0));
}

class KernelSlowPreemption : public Kernel {
 protected:
  static constexpr int kProcesses = 16;

  void start_with_limit(int mrs) {
    start(fmt::format(R"({{"cgroup": "/test", "limits": {{"mr": {}}}}})", mrs));
    puppets_.reserve(kProcesses);
    for (int i = 0; i < kProcesses; ++i) puppets_.push_back(job(fmt::format("/test/job{}", i % 4)));
  }

  [[nodiscard]] std::array<Subprocess, 2> readers() const {
    return {Subprocess({{"sh", "-c", "while :; do " + product_path("bin/rdmactl") + " status; done >/dev/null"},
                        daemon_.env()}),
            Subprocess({{"sh", "-c",
                         "while :; do for map in node_index account_index far_calls nodes; do "
                         "timeout 2 bpftool map dump name $map; done; done >/dev/null"}})};
  }

  const DebugSetting preemption_{"sched/preempt", "full", preemption_mode()};
  std::vector<Puppet> puppets_;
};

// Each process holds at most eleven MRs, so the limit has no room to spare and must never be met.
TEST_F(KernelSlowPreemption, NobodyIsRefusedBelowTheLimit) {
  start_with_limit(11 * kProcesses);
  const long pairs = setting("RDMACG_TEST_PAIRS", 2000);
  for (Puppet& puppet : puppets_) puppet.must("make mr 10");
  {
    const auto busy = readers();
    for (Puppet& puppet : puppets_) puppet.write_line(fmt::format("churn mr {}", pairs));
    for (Puppet& puppet : puppets_) EXPECT_EQ(puppet.answer(), done(pairs));
  }
  EXPECT_TRUE(eventually([&] { return static_cast<bool>(holds("/test", {kProcesses, 12 * kProcesses})); }));
  EXPECT_EQ(figure("/test", "mr", "refused"), 0);
  EXPECT_EQ(puppets_[0]("make mr 99"), refused_after(kProcesses));
}

// They go on asking after a refusal, so most of their time is spent inside the gate.
TEST_F(KernelSlowPreemption, RacersGetExactlyTheLimit) {
  constexpr int kLimit = 160;
  start_with_limit(kLimit);
  const auto busy = readers();
  for (long round = 0; round < setting("RDMACG_TEST_ROUNDS", 4); ++round) {
    for (Puppet& puppet : puppets_) puppet.write_line("churn mr 100\ncreate mr 150");
    long held = 0;
    for (Puppet& puppet : puppets_) {
      puppet.answer();
      held += puppet.answer().count;
    }
    // A churning process may have had the last place when the others last asked.
    ASSERT_EQ(held + puppets_[0]("make mr 999").count, kLimit) << round;
    ASSERT_EQ(kernel_counts("/test"), (Counts{kProcesses, 2 * kProcesses + kLimit}));
    for (Puppet& puppet : puppets_) puppet.must("free mr 999");
  }
}

}  // namespace
}  // namespace rdmacg::test
