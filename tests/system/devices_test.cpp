// The whole device, a job's use over time, and the self-test, under any meter.
#include <thread>

#include "base/text.h"
#include "loader/mapped_tables.h"
#include "tests/system/storage.h"

namespace rdmacg::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ContainsRegex;

class Devices : public Guest {
 protected:
  Json tables(std::optional<uid_t> uid = {}) {
    return daemon_.json({"devices", "--device", "rxe0"}, uid)["devices"].at(0)["resources"];
  }

  // For a moment the kernel also counts what has just been closed.
  testing::AssertionResult agrees_with_rdma_res() {
    Json ours;
    Json theirs;
    const bool agrees = eventually([&] {
      ours = tables();
      theirs = Json::parse(must_run("rdma -j res show rxe0")).at(0);
      return std::ranges::all_of(std::array{"pd", "cq", "qp", "mr", "srq"},
                                 [&](auto key) { return ours[key]["used"] == theirs[key]; });
    });
    return testing::AssertionResult(agrees) << ours << theirs;
  }
};

TEST_F(Devices, AgreesWithRdmaResBesideAKernelClient) {
  start();
  Puppet puppet = job("/test/job", kAlice);
  puppet.must("make qp 7");
  Puppet other = plain_job("/test/other", kBob);
  other.must("make mr 3");
  EXPECT_TRUE(agrees_with_rdma_res());
  {
    const NvmeOverFabrics storage;
    EXPECT_TRUE(agrees_with_rdma_res());
    const Json qp = tables()["qp"];
    EXPECT_EQ(qp["used"].get<long>() - qp["kernel"].get<long>(), 7);
    EXPECT_GE(qp["kernel"], 5);
    EXPECT_THAT(daemon_.ctl({"devices"}).out, AllOf(HasSubstr("[nvme_rdma]"), HasSubstr("7 job (1501)")));
    EXPECT_THAT(
        daemon_.ctl({"metrics"}).out,
        HasSubstr(fmt::format("rdmacg_device_usage{{device=\"rxe0\",resource=\"qp\"}} {}\n", qp["used"].dump())));
  }
  EXPECT_TRUE(agrees_with_rdma_res());
  EXPECT_THAT(daemon_.ctl({"devices"}, kBob).out, AllOf(HasSubstr("7 another user"), Not(HasSubstr("1501"))));
}

TEST_F(Devices, ATableThatJobsWithAndWithoutTheShimFill) {
  start(R"({"cgroup": "/test/*", "limits": {"qp": 100}})",
        R"("devices": [{"device": "rxe0", "capacity": {"ah": 700}}],)");
  Puppet with = shimmed_job("/test/with");
  with.must("make ah 400");
  Puppet without = plain_job("/test/without");
  without.must("make ah 300");
  const Json ah = tables()["ah"];
  EXPECT_EQ(ah["used"], 700);
  EXPECT_EQ(ah["lower_bound"], !has_kernel_meter());
  EXPECT_THAT(daemon_.ctl({"devices"}).out,
              AllOf(ContainsRegex(has_kernel_meter() ? "ah +700 .* 100%" : "ah +700\\+ .* 100%"), HasSubstr("400 with"),
                    HasSubstr("300 without")));
  const Outcome doctor = daemon_.ctl({"doctor"});
  EXPECT_EQ(doctor.status, 1);
  EXPECT_THAT(doctor.out, HasSubstr("700 of 700 ah in use (100%)"));
  EXPECT_THAT(daemon_.ctl({"top"}).out, ContainsRegex("rxe0 +ah .*100%"));
  EXPECT_THAT(daemon_.ctl({"metrics"}).out,
              AllOf(HasSubstr("rdmacg_device_usage{device=\"rxe0\",resource=\"ah\"} 700\n"),
                    HasSubstr("rdmacg_device_capacity{device=\"rxe0\",resource=\"ah\"} 700\n")));
}

TEST_F(Devices, ALeakIsDrawnAndNamedAlsoAfterARestartAndTheJobsEnd) {
  start(R"({"cgroup": "/test/*", "limits": {"mr": 50}})");
  Puppet puppet = job("/test/job");
  puppet.must("churn qp 12");
  for (int step = 1; step <= 5; ++step) {
    puppet.must("make mr 10");
    std::this_thread::sleep_for(1200ms);
    EXPECT_EQ(figure("/test/job", "mr", "created"), 10 * step);
    if (step != 2) continue;
    daemon_.stop();
    daemon_.start();
  }
  EXPECT_EQ(puppet("make mr"), refused_after(0));
  EXPECT_EQ(puppet.wait(), 0);
  remove_cgroup("/test/job");
  const Json used = daemon_.json({"history", "/test/job"})["history"].at(0)["devices"]["rxe0"];
  EXPECT_EQ(used["qp"]["created"], 12);
  EXPECT_EQ(used["qp"]["held_at_end"], 0);
  EXPECT_EQ(used["mr"]["held_at_end"], 50);
  // The last step may come after the last sample.
  EXPECT_THAT(daemon_.ctl({"history", "/test/job", "--timeline"}).out,
              ContainsRegex("\n mr  .*(▂|▄).*(▅|▇|█).* 50 +50 +50\n"));
  EXPECT_THAT(daemon_.ctl({"why"}).out, HasSubstr("The use of mr by /test/job only ever rose"));
}

TEST_F(Devices, TheSelfTestPassesAndLeavesNothingBehind) {
  start();
  const Outcome outcome = daemon_.ctl({"doctor", "--self-test"});
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_THAT(outcome.out,
              AllOf(HasSubstr("rxe1: driver rxe"), ContainsRegex("\nah +3 +3 +ok"), HasSubstr("and on record")));
  EXPECT_EQ(shell("ls -d /sys/fs/cgroup/rdmacg-self-test-*").out, "");
  EXPECT_EQ(tables()["ah"]["used"], 0);
}

TEST_F(Devices, TheSelfTestFailsWhenACountIsWrong) {
  start();
  const TempDir folder;
  Environment env = daemon_.env();
  env.insert({{"LD_PRELOAD", program("libmiscount.so")}, {"STEP_FLAG", folder.path("flag")}});
  Subprocess test({{product_path("bin/rdmactl"), "doctor", "--self-test", "--device", "rxe0"}, env, "", {}, {}});
  ASSERT_TRUE(eventually([&] { return access(folder.path("flag").c_str(), F_OK) == 0; }));
  if (has_kernel_meter()) {
    const std::uint64_t id = std::stoull(must_run("stat -c %i /sys/fs/cgroup/rdmacg-self-test-*"));
    const loader::MappedTables kernel = loader::MappedTables::open().value();
    for (bpf::Counter& counter : kernel.counters()) {
      if (counter.cgroup == id) --counter.of[bpf::kPd].held;
    }
  }
  rmdir(folder.path("flag").c_str());
  std::string report;
  while (!contains(report, "The self-test")) report += test.read_line() + "\n";
  EXPECT_EQ(test.wait(), 1);
  EXPECT_THAT(report, AllOf(ContainsRegex("\npd +3 +4 +FAILED"), ContainsRegex("\ncq +3 +3 +ok"),
                            HasSubstr("self-test FAILED")));
}

}  // namespace
}  // namespace rdmacg::test
