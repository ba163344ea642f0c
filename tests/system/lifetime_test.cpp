// Whatever a program or its host does, the count stays the kernel's.
#include <sys/wait.h>

#include "base/files.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

class Lifetime : public Guest {
 protected:
  Lifetime() { start(R"({"cgroup": "/test/*", "limits": {"ah": 5}})"); }

  Puppet holding_three() {
    Puppet puppet = job("/test/job");
    puppet.must("make ah 3");
    EXPECT_TRUE(holds("/test/job", {1, 5}));
    return puppet;
  }

  void expect_all_free() {
    EXPECT_TRUE(holds("/test/job", {0, 0}));
    EXPECT_EQ(job("/test/job")("make ah 9"), refused_after(5));
  }
};

TEST_F(Lifetime, ExitFreesAll) {
  EXPECT_EQ(holding_three().wait(), 0);
  expect_all_free();
}

TEST_F(Lifetime, SigkillFreesAll) {
  Puppet puppet = holding_three();
  puppet.signal(SIGKILL);
  EXPECT_EQ(puppet.wait(), 128 + SIGKILL);
  expect_all_free();
  EXPECT_EQ(figure("/test/job", "ah", "peak"), 5);
}

TEST_F(Lifetime, ExecFreesAll) {
  Puppet puppet = holding_three();
  puppet.must("exec");
  expect_all_free();
}

TEST_F(Lifetime, AForkedChildKeepsTheContextAfterItsParent) {
  Puppet puppet = holding_three();
  const long child = puppet("fork-and-exit").count;
  ASSERT_TRUE(eventually([&] { return !puppet.running(); }));
  EXPECT_TRUE(holds("/test/job", {1, 5}));
  EXPECT_EQ(puppet("make ah 9"), refused_after(2));
  EXPECT_EQ(daemon_.json({"ps"})["processes"][0]["pid"], child);
  puppet.write_line("exit");
  ASSERT_TRUE(eventually([&] { return kernel_counts("/test/job") == Counts{0, 0}; }));
  expect_all_free();
}

TEST_F(Lifetime, AChildCanDestroyItsParentsObjectsAndLeaveItsOwn) {
  Puppet puppet = holding_three();
  puppet.must("fork");
  puppet.must("free ah 3");
  puppet.must("make mr 1");
  puppet.must("exit");
  EXPECT_TRUE(holds("/test/job", {1, 3}));
  EXPECT_NE(puppet("free ah").error, 0);
  EXPECT_TRUE(holds("/test/job", {1, 3}));
  EXPECT_EQ(puppet("make ah 9"), refused_after(5));
}

TEST_F(Lifetime, WhatTheKernelRejectsChangesNothing) {
  Puppet puppet = holding_three();
  ctl({"set", "/test/job", "cq=2"});
  EXPECT_EQ(puppet("churn bad_cq 5"), (Answer{0, EINVAL}));
  EXPECT_EQ(puppet("free-busy-pd"), (Answer{0, EBUSY}));
  EXPECT_TRUE(holds("/test/job", {1, 5}));
  EXPECT_EQ(figure("/test/job", "cq", "peak"), 1);
  EXPECT_EQ(puppet.err(), "");
  EXPECT_EQ(puppet("make cq 9"), refused_after(1));
}

TEST_F(Lifetime, ResizeEventsAndRebindingChangeNoCount) {
  Puppet puppet = job("/test/job");
  ASSERT_EQ(puppet("exercise setup"), Answer{1});
  ctl({"set", "/test/job", "hca_object=6", "fmr=1", "cq=2"});
  const Json before = daemon_.json({"status"}).at("cgroups");
  for (const std::string what : {"events", "resize", "rebind", "events"})
    EXPECT_EQ(puppet("exercise " + what), Answer{1}) << what;
  EXPECT_EQ(daemon_.json({"status"}).at("cgroups"), before);
  EXPECT_TRUE(holds("/test/job", {1, 6}));
}

TEST_F(Lifetime, AClosedContextCountsForAsLongAsTheKernelKeepsIt) {
  Puppet kept = holding_three();
  kept.must("close");  // its CQ is still mapped
  kept.must("open rxe0");
  kept.must("make pd");
  EXPECT_TRUE(holds("/test/job", {2, 6}));
  kept.must("close");
  EXPECT_TRUE(holds("/test/job", {1, 5}));
  daemon_.stop(SIGKILL);
  daemon_.start();
  EXPECT_TRUE(holds("/test/job", {1, 5}));
  kept.must("exec");
  expect_all_free();
}

TEST_F(Lifetime, AContextThatOnlyMappingsShowIsFoundAfterARestart) {
  Puppet stripped = holding_three();
  stripped.must("clobber close");
  stripped.must("close");
  daemon_.stop(SIGKILL);
  Puppet unseen = job("/test/unseen");
  unseen.must("close");
  daemon_.start();
  EXPECT_TRUE(holds("/test/job", {1, 5}));
  EXPECT_TRUE(holds("/test/unseen", {1, 2}));
  stripped.must("exec");
  EXPECT_EQ(unseen.wait(), 0);
  EXPECT_TRUE(holds("/test", {0, 0}));
}

TEST_F(Lifetime, AContextsPlaceIsFreeTheMomentItCloses) {
  Puppet puppet = job("/test/job");
  ctl({"set", "/test/job", "hca_handle=2"});
  EXPECT_EQ(puppet("churn hca_handle 100"), Answer{100});
  EXPECT_LT(list_folder(fmt::format("/proc/{}/fd", puppet.pid())).size(), 12);
}

TEST_F(Lifetime, ARecreatedCgroupStartsEmptyAndTheOldOneStaysCharged) {
  Puppet mover = holding_three();
  ctl({"set", "/test/job", "qp=1"});
  ASSERT_TRUE(write_value(cgroup_dir(cgroup("/test/other")) + "/cgroup.procs", std::to_string(mover.pid())));
  remove_cgroup("/test/job");
  cgroup("/test/job");
  EXPECT_EQ(figure("/test/job", "ah", "peak"), 0);
  EXPECT_EQ(figure("/test/job", "qp", "limit"), -1);
  expect_all_free();
  EXPECT_TRUE(holds("/test", {1, 5}));
  daemon_.stop(SIGKILL);
  daemon_.start();
  EXPECT_TRUE(holds("/test/job", {0, 0}));
  EXPECT_TRUE(holds("/test/other", {0, 0}));
  EXPECT_TRUE(holds("/test", {1, 5}));
}

using LifetimeShimOnly = Lifetime;

TEST_F(LifetimeShimOnly, AMovedProcessStaysWithItsOpenersCgroupAndAuditShowsIt) {
  Puppet mover = holding_three();
  ASSERT_TRUE(write_value(cgroup_dir(cgroup("/test/other")) + "/cgroup.procs", std::to_string(mover.pid())));
  EXPECT_EQ(mover("make ah 9"), refused_after(2));
  EXPECT_TRUE(holds("/test", {1, 7}));
  const Outcome audit = daemon_.ctl({"audit"});
  EXPECT_EQ(audit.status, 1);
  EXPECT_THAT(audit.out, HasSubstr("/test/job has 7 hca_object on rxe0 by our count, and 5 by the kernel's"));
}

TEST_F(Lifetime, AProcessThatMovesBetweenTwoOpensIsChargedInEachCgroup) {
  Puppet mover = holding_three();
  for (const std::string path : {"/test/other", "/test/job"}) {
    ASSERT_TRUE(write_value(cgroup_dir(cgroup(path)) + "/cgroup.procs", std::to_string(mover.pid())));
    mover.must("open rxe0");
  }
  EXPECT_TRUE(holds("/test/other", {1, 0}));
  EXPECT_TRUE(holds("/test/job", {2, 5}));
}

TEST_F(Lifetime, AReusedProcessIdInheritsNothing) {
  Puppet first = holding_three();
  const pid_t pid = first.pid();
  first.must("fork-and-exit");
  // The child keeps its process group's id in use, which would stop the kernel from reusing it.
  first.must("new-session");
  first.signal(SIGKILL);
  waitpid(pid, nullptr, 0);
  std::optional<Puppet> second;
  ASSERT_TRUE(eventually([&] {
    const Spawn spawn = metered("/test/other", {program("puppet")});
    return write_value("/proc/sys/kernel/ns_last_pid", std::to_string(pid - 1)) && second.emplace(spawn).pid() == pid;
  }));
  second->must("open rxe0");
  EXPECT_TRUE(holds("/test/other", {1, 0}));
  EXPECT_EQ(second->wait(), 0);
  EXPECT_TRUE(holds("/test/other", {0, 0}));
  EXPECT_TRUE(holds("/test/job", {1, 5}));
}

TEST_F(Lifetime, ADeviceCanGoAndComeUnderRunningPrograms) {
  const std::string add = "rdma link add rxe2 type rxe netdev net2 && chmod 666 /dev/infiniband/*";
  shell("rdma link delete rxe2; ip link delete net2");  // left by a run that failed
  must_run("ip link add net2 up type dummy && ip address add 203.0.113.1/24 dev net2 && " + add);
  Puppet bystander = holding_three();
  Puppet user(metered("/test/job", {program("puppet")}));
  user.must("open rxe2");
  user.must("make pd 2");
  // Removal of an rxe device waits for its contexts, and must not wait for the shim or the daemon.
  Subprocess removal({.argv = {"rdma", "link", "delete", "rxe2"}});
  user.must("close");
  EXPECT_EQ(removal.wait(), 0);
  EXPECT_EQ(our_counts("/test/job", "rxe2"), (Counts{0, 0}));

  must_run(add);
  {
    Puppet later = prepared(metered("/test/job", {program("puppet")}), "rxe2");
    EXPECT_EQ(later("make ah 9"), refused_after(5));
    EXPECT_EQ(our_counts("/test/job", "rxe2"), kernel_counts("/test/job", "rxe2"));
  }
  must_run("rdma link delete rxe2 && ip link delete net2");
  EXPECT_EQ(bystander("make ah 9"), refused_after(2));
}

TEST_F(LifetimeShimOnly, AProgramMayCloseOrReplaceOurDescriptors) {
  for (const std::string how : {"close", "replace"}) {
    Puppet puppet = holding_three();
    ASSERT_EQ(puppet("clobber " + how), done(2));
    daemon_.stop(SIGKILL);
    daemon_.start();
    EXPECT_TRUE(holds("/test/job", {1, 5}));
    EXPECT_EQ(puppet("make ah 9"), refused_after(2));
    puppet.must("free ah 5");
    puppet.must("unprepare");
    puppet.must("close");
    puppet.must("open rxe0");
    EXPECT_EQ(puppet("count-own-files"), Answer{how == "close" ? 0 : 2});
    EXPECT_TRUE(holds("/test/job", {1, 0}));
  }
}

TEST_F(LifetimeShimOnly, LimitsHoldWithNoDescriptorLeft) {
  Puppet puppet = holding_three();
  ASSERT_EQ(puppet("use-up-descriptors").error, EMFILE);
  EXPECT_EQ(puppet("make ah 9"), refused_after(2));
  daemon_.stop();
  daemon_.start();
  ctl({"set", "/test/job", "ah=7"});
  EXPECT_EQ(puppet("make ah 9"), refused_after(2));
}

TEST_F(Lifetime, ForkSignalsAndCancellationDuringAChargeLeakNothing) {
  Puppet puppet = job("/test/job");
  puppet.must("make ah 5");  // so that every further create waits for the daemon
  EXPECT_EQ(puppet("make-while-cancelled ah"), refused_after(0));
  ctl({"set", "/test/job", "pd=1"});
  EXPECT_EQ(puppet("churn-under-signals ah 300"), refused_after(0));
  EXPECT_EQ(figure("/test/job", "ah", "refused"), 301);
  // Without a wait for the daemon, no create need last long enough to be interrupted.
  EXPECT_TRUE(has_kernel_meter() || figure("/test/job", "pd", "refused") > 0);
  EXPECT_EQ(puppet("fork-while-creating - 20"), Answer{20});
  puppet.must("free ah 5");
  EXPECT_EQ(puppet("make ah 9"), refused_after(5));
  EXPECT_TRUE(holds("/test/job", {1, 7}));
}

TEST_F(Lifetime, AContextThatIsImportedAfterItsDescriptorClosedKeepsItsCharges) {
  Puppet puppet = job("/test/job");
  puppet.must("make qp 2");
  puppet.must("renumber and-close");
  puppet.must("make pd");
  EXPECT_TRUE(holds("/test/job", {1, 5}));
}

TEST_F(Lifetime, AnImportedContextChargesObjectsAndNoSecondHandle) {
  Puppet puppet = holding_three();
  puppet.must("fork");
  puppet.must("renumber");
  EXPECT_EQ(puppet("make ah 9"), refused_after(2));
  EXPECT_TRUE(holds("/test/job", {1, 7}));
  puppet.must("exit");
  EXPECT_TRUE(holds("/test/job", {1, 7}));
  EXPECT_EQ(puppet.wait(), 0);
  expect_all_free();
}

}  // namespace
}  // namespace rdmacg::test
