// What rdmactl makes of the words that the Slurm plugin gives it.
#include <gmock/gmock.h>

#include "tests/support/product.h"

namespace rdmacg::test {
namespace {

class SlurmStages : public testing::Test {
 protected:
  SlurmStages() { daemon_.start(); }

  // The job's labels and request afterwards.
  Json prolog(const std::string& requests, const std::string& gpus = "", const std::string& visible = "",
              const std::string& gres = "") {
    return after({"prolog", "1", "", requests, "alice", "", "gpu", "", gpus, "", "north", visible, gres});
  }
  Json start(const std::string& gpus, const std::string& visible = "", const std::string& shards = "") {
    return after({"start", "1", "", " name", "", "", gpus, visible, shards});
  }
  Json after(std::vector<std::string> words) {
    words.insert(words.begin(), "__slurm");
    const Outcome outcome = daemon_.ctl(words);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    told_ = outcome.out;
    return call(daemon_.runtime_dir(), "Label", {{"job", "1"}}).at("parameters");
  }

  Daemon daemon_{"{}"};
  std::string told_;
};

TEST_F(SlurmStages, AJobHasTheNameOfItsCluster) { EXPECT_EQ(prolog("")["labels"]["cluster"], "north"); }

TEST_F(SlurmStages, RequestsMergeKeyByKeyAndAMistypedOneCostsOnlyItself) {
  EXPECT_EQ(prolog("qp=8192,cq=9;mr=9000;CQ=3")["request"], "cq=3,qp=8192,mr=9000");
  EXPECT_EQ(after({"start", "1", "ah=7;qps=1;qp=5", " name", "", "srq=2;qps=1"})["request"],
            "cq=3,qp=8192,mr=9000,ah=7,srq=2");
  EXPECT_EQ(told_, "--rdma is ignored: unknown resource \"qps\"; did you mean \"qp\"?\n");
}

TEST_F(SlurmStages, SlicesAndShardsCountAsOneGpuAndWholeOnesAsThemselves) {
  EXPECT_EQ(prolog("", "0,1,2", "MIG-a,MIG-b,MIG-c")["labels"]["gpus"], "1");
  EXPECT_EQ(start("5", "0,1,MIG-a,MIG-b,MIG-c")["labels"]["gpus"], "2");
  EXPECT_EQ(start("1", "0")["labels"]["gpus"], "2");
  EXPECT_EQ(prolog("", "0,1", "0,1")["labels"]["gpus"], "2");
  EXPECT_EQ(start("3", "0", "3")["labels"]["gpus"], "1");
  // The count of shards may be that of the job which submitted this one.
  EXPECT_EQ(start("2", "0,1", "3")["labels"]["gpus"], "2");
}

TEST_F(SlurmStages, AStepCannotGiveGpusToAJobThatHasNone) {
  prolog("");
  EXPECT_EQ(start("8", "0,1", "1")["labels"]["gpus"], "0");
}

TEST_F(SlurmStages, TheControllersGresOutranksThatOfAnotherNode) {
  const auto gpus = [&](const std::string& gres) { return prolog("", "0,1,2,3", "", gres)["labels"]["gpus"]; };
  EXPECT_EQ(gpus("gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:1),nic:4 "), "3");
  EXPECT_EQ(gpus("gpu:nvidia_a100_1g.10gb:7(IDX:0-6) "), "1");
  EXPECT_EQ(gpus("shard:3(2/4,1/4) "), "1");
  EXPECT_EQ(gpus("gpu:99 gpu:2(IDX:0-1) "), "2");
  EXPECT_EQ(gpus("?"), nullptr);
}

}  // namespace
}  // namespace rdmacg::test
