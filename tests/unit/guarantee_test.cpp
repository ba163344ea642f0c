// A guarantee in the policy, in the shim's ledger and in a replay. tests/ledger has the kernel's.
#include "policy/guarantee.h"

#include <gmock/gmock.h>

#include <list>
#include <random>

#include "cli/records/pool_replay.h"
#include "policy/reader.h"
#include "policy/writer.h"
#include "tests/support/leased_context.h"

namespace rdmacg::test {
namespace {

Result<policy::Policy> with_device(const std::string& members) {
  return policy::assemble({{"p.json", fmt::format(R"({{"devices": [{{{}}}]}})", members)}});
}

std::optional<policy::Split> qp_split(const std::string& members) {
  return policy::split_of(policy::merge_for(with_device(members).value().devices(), "mlx5_0"), Resource::qp, 1000, 10);
}

TEST(Guarantee, IsAShareOfWhatTheReserveAndTheKernelLeaveHoweverItIsTyped) {
  for (const char* typed : {R"("50%")", R"(" 50 % ")", R"({"QP": "50%"})", R"({"qp": "470"})"}) {
    const std::string members = std::string(R"("reserve": {"qp": "5%"}, "Guarantee": )") + typed;
    EXPECT_EQ(qp_split(members), (policy::Split{470, 470})) << typed;
    const policy::Policy read = with_device(members).value();
    EXPECT_EQ(policy::fingerprint(policy::assemble({{"again", policy::to_file_text(read.merged())}}).value()),
              policy::fingerprint(read));
  }
  EXPECT_EQ(qp_split(R"("guarantee": {"qp": 5000})"), (policy::Split{990, 0}));
  EXPECT_EQ(qp_split(R"("guarantee": {"cq": "50%"})"), std::nullopt);
  for (const char* typed :
       {"50", "0.5", R"("150%")", "true", R"({"qp": "8/cpu"})", R"("50%", "reserve": {"qp": 1}, "mode": "observe")"})
    EXPECT_THAT(with_device(std::string(R"("guarantee": )") + typed).error(), testing::StartsWith("p.json:1:"))
        << typed;
}

TEST(Guarantee, APartFollowsTheCpusOrTheMeanOfCpusAndGpus) {
  const policy::NodeSize plain(64, 0);
  const policy::NodeSize with_gpus(64, 4);
  EXPECT_EQ(plain.part_of(1000, plain.weight_of(16, 0)), 250);
  EXPECT_EQ(plain.part_of(64000, plain.weight_of(0.25, 0)), 250);
  EXPECT_EQ(plain.part_of(kMaxCount, plain.weight_of(999, 9)), kMaxCount);
  EXPECT_EQ(with_gpus.part_of(1000, with_gpus.weight_of(16, 3)), 500);
  EXPECT_EQ(with_gpus.part_of(1000, with_gpus.weight_of(64, 0)), 500);
}

struct Tenant {
  explicit Tenant(ledger::Budget& root) : budget(&root) {}

  [[nodiscard]] Count part() const { return budget.part(Resource::qp); }
  void give(Count new_due) {
    PerResource<Count> dues;
    due = dues[Resource::qp] = new_due;
    budget.set_dues(dues, false);
  }

  ledger::Budget budget;
  ledger::Context context{budget};
  Count held = 0;
  Count due = 0;
};

TEST(Guarantee, InTheShimsLedgerAJobGetsExactlyItsPartAndWhatThePoolHasLeft) {
  for (unsigned seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Count guaranteed = 1 + random() % 400;
    const Count pool = random() % 200;
    ledger::Budget root(nullptr);
    std::list<Tenant> jobs;
    Tenant& outsider = jobs.emplace_back(root);
    outsider.held = outsider.context.fill(Resource::qp, seed % 3 == 0 ? 300 : 0);
    PerResource<std::optional<ledger::Split>> splits;
    splits[Resource::qp] = {guaranteed, pool};
    root.set_splits(splits);
    for (int move = 0; move < 100; ++move) {
      const auto job = std::next(jobs.begin(), static_cast<long>(random() % jobs.size()));
      const Count amount = random() % 300;
      const Count granted = std::min(job->part(), job->due);
      if (const auto dice = random() % 10; dice < 2) {
        jobs.emplace_back(root).give(amount);
      } else if (dice < 4 && job != jobs.begin()) {
        dice == 2 ? job->give(amount / 100 * 50) : void(jobs.erase(job));
      } else if (dice < 6) {
        job->context.destroy(Resource::qp, std::min(amount, job->held));
        job->held -= std::min(amount, job->held);
      } else {
        const Count before = job->held;
        job->held += job->context.fill(Resource::qp, amount);
        Count in_pool = 0;
        Count parts = 0;
        for (const Tenant& each : jobs) {
          in_pool += each.held - std::min(each.held, each.part());
          parts += each.part();
        }
        EXPECT_LE(parts, guaranteed);
        EXPECT_TRUE(job->held <= std::max(before, job->part()) || in_pool <= pool) << "the pool overflows";
        if (job->held == before + amount) continue;
        EXPECT_GE(job->held, granted);
        EXPECT_GE(in_pool, pool);
        EXPECT_TRUE(job->part() >= job->due || parts == guaranteed);
      }
    }
  }
}

TEST(Guarantee, AReplayRefusesOnlyWhatFindsThePoolTakenByAJobOfThatTime) {
  cli::NodeState node{.cpus = 4};
  node.devices.emplace_back(model::DeviceUse{.name = "mlx5_0"}).tables[Resource::qp].capacity = 800;
  std::list<cli::PeakRecord> records;
  std::vector<const cli::PeakRecord*> all;
  for (const auto& [start, end, peak] : {std::tuple{0, 10, 450}, {5, 8, 160}, {6, 8, 100}, {10, 20, 500}}) {
    cli::PeakRecord& record = records.emplace_back();
    record.head.group = {.job = {std::to_string(all.size())}};
    record.head.group.labels["cpus"] = "1";
    record.head.group.started = WallTime(std::chrono::hours(start));
    record.head.ended = WallTime(std::chrono::hours(end));
    record.peaks.emplace_back("mlx5_0", PerResource<Count>()).second[Resource::qp] = peak;
    all.push_back(&record);
  }
  const auto refused = cli::replay_guarantee(with_device(R"("guarantee": "50%")").value(), node, all);
  ASSERT_EQ(refused.size(), 1);
  EXPECT_EQ(refused[0].first, all[1]);
  EXPECT_EQ(refused[0].second.limit, 150);
}

}  // namespace
}  // namespace rdmacg::test
