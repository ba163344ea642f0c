// What only an mlx5 adapter refuses, with its real provider over the stand-in.
#include "tests/host/fixture.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Adapter : public HostTest {
 protected:
  Adapter() : HostTest("mlx5_0") { start_daemon(); }

  Puppet prepared_job() {
    Puppet job = open_job();
    job.must("prepare");
    return job;
  }
  std::string why() { return daemon_.ctl({"why"}).out; }
  Json table(const char* key) {
    return daemon_.json({"devices", "--device", device_})["devices"].at(0)["resources"][key];
  }
};

TEST_F(Adapter, ARefusalAtHalfTheTableShowsItsHoldersAndIsRemembered) {
  Puppet hog = prepared_job();
  hog.must("make ah 131000");
  Puppet victim = prepared_job();
  victim.must(fmt::format("fail create {}", ENOMEM));
  EXPECT_EQ(victim("make ah"), refused_after(0));
  const std::string line = R"("devices": [ { "device": "mlx5_0", "capacity": { "ah": 131000 } } ])";
  EXPECT_THAT(why(),
              AllOf(HasSubstr("131000 of 262144"), HasSubstr("firmware can refuse early"), HasSubstr(line),
                    HasSubstr(fmt::format("most of it in puppet[{}]", hog.pid())), Not(HasSubstr("free memory"))));

  hog.must("free ah 100000");
  daemon_.stop();
  daemon_.start();
  EXPECT_EQ(table("ah")["ceiling"], 131000);
  EXPECT_THAT(daemon_.log(), Not(HasSubstr("has refused at")));
  hog.must("make ah 90000");
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, HasSubstr("has refused at 131000"));
  EXPECT_THAT(daemon_.log(), AllOf(HasSubstr("has refused at 131000"), HasSubstr(line)));

  // It is a guess, so it binds nobody, and it goes when it proves wrong.
  hog.must("make ah 20000");
  EXPECT_EQ(table("ah")["ceiling"], nullptr);
}

TEST_F(Adapter, AnErrorOnAnEmptyDeviceIsUnknownAndMarksNoCeiling) {
  Puppet job = prepared_job();
  job.must(fmt::format("fail create {}", ENOMEM));
  EXPECT_EQ(job("make ah"), refused_after(0));
  EXPECT_THAT(why(),
              AllOf(HasSubstr("The cause is unknown"), HasSubstr("0 of 262144 ah"), Not(HasSubstr("free memory"))));
  EXPECT_EQ(table("ah")["ceiling"], nullptr);
}

TEST_F(Adapter, AFullTableOfDevxQpsHasTheFirmwaresStatus) {
  Puppet job = open_job();
  job.must("make devx 262000 1280");
  job.must("fail firmware 8");
  EXPECT_EQ(job("make devx 1 1280"), (Answer{0, EREMOTEIO}));
  EXPECT_THAT(
      why(),
      AllOf(HasSubstr("failed to create qp on mlx5_0: the device's table is full, with"), HasSubstr("262000 of 262144"),
            HasSubstr(R"("limits exceeded" (status 0x8, syndrome 0x65b500))"), HasSubstr("opcode=0x500")));
}

TEST_F(Adapter, AnotherStatusIsNotBlamedOnTheTable) {
  Puppet job = open_job();
  job.must("make devx 262000 1280");
  job.must("fail firmware 3");
  EXPECT_EQ(job("make devx 1 1280"), (Answer{0, EREMOTEIO}));
  EXPECT_THAT(why(), AllOf(HasSubstr(R"(the firmware says "bad parameter")"), Not(HasSubstr("is full"))));
}

TEST_F(Adapter, DoorbellPagesAreCountedAndTheirSettingIsNamed) {
  Puppet job = open_job();
  // The provider hands out each page in parts.
  job.must("make uar 8");
  EXPECT_GE(current("uar"), 3);
  EXPECT_EQ(current("uar"), job("standin handles").count);
  EXPECT_EQ(current("other"), current("uar"));
  job.must(fmt::format("fail create {}", ENOMEM));
  EXPECT_LT(job("make uar 8").count, 8);
  EXPECT_THAT(why(), AllOf(HasSubstr("failed to create uar on mlx5_0"), HasSubstr("doorbell page"),
                           HasSubstr("PF_LOG_BAR_SIZE")));
}

TEST_F(Adapter, MemoryWindowsFillTheTableOfMrs) {
  Puppet job = prepared_job();
  job.must("make mr 5");
  job.must("make fmr 7");
  EXPECT_EQ(table("mr")["used"], 12);
  EXPECT_EQ(current("mr"), 5);
}

}  // namespace
}  // namespace rdmacg::test
