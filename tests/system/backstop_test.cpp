// A backstop is one more limit under either meter, and the kernel's rdma.max is left to others.
#include "base/files.h"
#include "base/text.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using Backstop = Guest;

TEST_F(Backstop, ItIsOneMoreLimitAndNeverReachesRdmaMax) {
  start(R"({"cgroup": "/test/*", "limits": {"hca_object": 9}, "backstop": {"hca_object": 7}})",
        R"("unsafe_backstops": true,)");
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("make ah 9"), refused_after(5));
  EXPECT_EQ(figure("/test/job", "hca_object", "limit"), 7);
  EXPECT_THAT(daemon_.ctl({"why"}).out,
              testing::AllOf(HasSubstr("the backstop for /test/*"), HasSubstr(R"("hca_object" in the "backstop")")));
  EXPECT_EQ(daemon_.ctl({"audit"}).status, 0);
  EXPECT_THAT(daemon_.ctl({"explain", "/test/job"}).out, testing::ContainsRegex("hca_object +backstop +7"));
  EXPECT_THAT(read_value(cgroup_dir("/test/job/rdma.max")), HasSubstr("rxe0 hca_handle=max hca_object=max"));
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, HasSubstr(R"("unsafe_backstops" does nothing)"));
}

TEST_F(Backstop, ItsRefusalsAreShownAndOnRecordAndSetRaisesOrLiftsIt) {
  start(R"({"cgroup": "/test/*", "device": "rxe0", "backstop": {"hca_object": 5}})");
  Puppet puppet = job("/test/job");
  EXPECT_EQ(puppet("make pd 9"), refused_after(3));
  EXPECT_THAT(daemon_.ctl({"why"}).out, HasSubstr("rdmactl set /test/job hca_object=69\n"));
  EXPECT_THAT(daemon_.ctl({"status", "/test/job"}).out, testing::ContainsRegex(R"(hca_object +5 +\[?5]? +5 +1)"));
  ctl({"set", "/test/job", "hca_object=max"});
  EXPECT_EQ(puppet("make pd 2"), done(2));
  ctl({"set", "/test/job", "hca_object=10"});
  EXPECT_EQ(puppet("make pd 9"), refused_after(3));
  EXPECT_EQ(puppet.wait(), 0);
  remove_cgroup("/test/job");
  EXPECT_TRUE(eventually([&] {
    return contains(daemon_.ctl({"history", "/test/job"}).out, "hca_object 10 of 10 (2 refused)");
  }));
}

// The lines are those that release 0.3.0 kept of each rdma.max that it wrote.
TEST_F(Backstop, WhatAnEarlierReleaseWroteIsTakenBackAndWhatOthersWroteStays) {
  start();
  const Puppet puppet = job("/test/job");
  daemon_.stop();
  const std::string state = daemon_.runtime_dir() + "/state.jsonl";
  const std::string file = cgroup_dir("/test/job/rdma.max");
  must_run(fmt::format(R"(set -e
group=$(stat -c %i {0}); device=$(jq 'select(.device and .name == "rxe0").device' {1} | tail -n 1)
echo '{{"backstop":'$group',"on":'$device',"written":{{"hca_object":{{"ours":10,"theirs":30}},"hca_handle":{{"ours":2}}}}}}' >>{1}
echo '{{"wrote_unsafe_backstop":true}}' >>{1}
echo rxe0 hca_handle=5 hca_object=10 >{2})",
                       cgroup_dir("/test/job"), state, file));
  daemon_.start();
  EXPECT_THAT(read_value(file), HasSubstr("rxe0 hca_handle=5 hca_object=30"));
  EXPECT_THAT(daemon_.log(), Not(HasSubstr("state.jsonl")));

  must_run("echo rxe0 hca_object=10 >" + file);
  daemon_.stop();
  daemon_.start();
  EXPECT_THAT(read_value(file), HasSubstr("rxe0 hca_handle=5 hca_object=10"));
}

}  // namespace
}  // namespace rdmacg::test
