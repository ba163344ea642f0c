// Presets on trees that are laid out as each scheduler and container engine does it.
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

class Presets : public Guest {};

TEST_F(Presets, ContainerBelowAnyParentIsLimited) {
  const std::string id(64, 'a');
  start(R"({"cgroup": "@container", "limits": {"qp": 2}})");
  for (const std::string& path : {
           "/test/kubepods/burstable/pod0f3a9c1e-7b2d-4e5f-8a6b-1c2d3e4f5a6b/" + id,
           "/test/web.service/libpod-payload-" + id,
           "/test/containerd.service/kubepods-pod0f3a9c1e_7b2d_4e5f_8a6b_1c2d3e4f5a6b.slice:cri-containerd:" + id,
       }) {
    EXPECT_EQ(job(cgroup(path))("make qp 3"), refused_after(2)) << path;
  }
}

class LsfNode : public Guest {
 protected:
  LsfNode() : Guest("/lsf") {}
};

TEST_F(LsfNode, JobIsLimitedAndKnownByItsNumber) {
  start(R"({"cgroup": "@lsf-job", "limits": {"qp": 2}})");
  Puppet puppet = job(cgroup("/lsf/cluster1/job.17.4711.1766736000"), kAlice);
  EXPECT_EQ(puppet("make qp 3"), refused_after(2));
  ctl({"set", "--job", "17", "qp=3"});
  EXPECT_EQ(puppet("make qp 2"), refused_after(1));
}

// cpuacct exists only in v1, so mounting it takes nothing away from the guest's v2 tree.
TEST_F(Presets, PbsJobIsFoundWithoutNamingItsHierarchy) {
  const Version1Hierarchy cpuacct("cpuacct", "pbs_jobs.service/jobid/17.server");
  start(R"({"cgroup": "@pbs-job", "limits": {"qp": 2}})");
  EXPECT_EQ(prepared({{program("puppet")}, daemon_.shim_env(), cpuacct.folder(), kAlice, {}})("make qp 3"),
            refused_after(2));
  daemon_.stop();
}

}  // namespace
}  // namespace rdmacg::test
