// Backstops in the kernel's rdma controller, and the kernel fault that makes them unsafe before Linux 7.2.
#include <sys/utsname.h>

#include "base/files.h"
#include "base/text.h"
#include "tests/system/guest.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;

constexpr const char* kAcceptRisk = R"("unsafe_backstops": true,)";

bool kernel_is_safe() {
  utsname system{};
  uname(&system);
  return strverscmp(system.release, "7.2") >= 0;
}

class Backstop : public Guest {
 protected:
  static std::string limit_of(const std::string& path, const std::string& device = "rxe0") {
    for (const std::string text = read_value(cgroup_dir(path) + "/rdma.max"); const auto line : split(text, "\n")) {
      if (line.starts_with(device + " ")) return std::string(split(line, "= ").at(4));
    }
    return "none";
  }
};

TEST_F(Backstop, ByDefaultJobsLeaveNothingThatCrashesTheKernelWhenADeviceGoes) {
  SpareDevice device("rxe4");
  start(R"({"cgroup": "/test/*", "device": "rxe4", "limits": {"qp": 2}, "backstop": {"hca_object": 50}})");
  for (int number = 0; number < 12; ++number) {
    const std::string path = fmt::format("/test/job{}", number);
    EXPECT_EQ(prepared(metered(path, {program("puppet")}), "rxe4")("make qp 3"), refused_after(2));
    ctl({"status"});
    // With a value here on an older kernel, the rest of this test would bring the guest down.
    if (limit_of(path, "rxe4") != (kernel_is_safe() ? "50" : "max")) {
      daemon_.stop();
      must_run(fmt::format("echo rxe4 hca_object=max >{}/rdma.max", cgroup_dir(path)));
      FAIL() << "rdma.max of " << path;
    }
    remove_cgroup(path);
  }
  for (const auto& command :
       std::vector<std::vector<std::string>>{{"check", daemon_.policy_path()}, {"doctor"}, {"audit"}}) {
    const Outcome outcome = daemon_.ctl(command);
    EXPECT_EQ(contains(outcome.out + outcome.err, "unsafe_backstops"), !kernel_is_safe())
        << command[0] << outcome.out << outcome.err;
  }
  EXPECT_EQ(daemon_.ctl({"check", daemon_.policy_path()}).status, 0);
  daemon_.stop(SIGKILL);
  device.remove();
  EXPECT_THAT(must_run("dmesg"), Not(testing::ContainsRegex("BUG|list_del corruption")));
}

TEST_F(Backstop, ASiteThatAcceptsTheRiskIsToldToRebootBeforeADriverRestart) {
  cgroup("/test/job");
  start(R"({"cgroup": "/test/job", "backstop": {"hca_object": 7}})", kAcceptRisk);
  EXPECT_EQ(limit_of("/test/job"), "7");
  daemon_.stop(SIGKILL);
  start();
  EXPECT_EQ(limit_of("/test/job"), "max");
  EXPECT_EQ(contains(daemon_.ctl({"doctor"}).out, "reboot before you restart"), !kernel_is_safe());
}

TEST_F(Backstop, ItOnlyTightensWhatARuntimeWroteAndGivesThatBack) {
  const auto reload_with = [&](const char* backstop) {
    write_policy(fmt::format(R"({{"cgroup": "/test/job", "limits": {{"qp": 5}}, "backstop": {{{}}}}})", backstop),
                 kAcceptRisk);
    ctl({"reload"});
    return limit_of("/test/job");
  };
  const std::string file = cgroup_dir(cgroup("/test/job")) + "/rdma.max";
  must_run("echo rxe0 hca_object=30 >" + file);
  start();
  EXPECT_EQ(reload_with(R"("hca_object": 50000)"), "30");
  EXPECT_EQ(limit_of("/test/job", "rxe1"), "50000");
  EXPECT_EQ(reload_with(""), "30");
  EXPECT_EQ(reload_with(R"("hca_object": 10)"), "10");
  daemon_.stop(SIGKILL);
  daemon_.start();
  EXPECT_EQ(reload_with(""), "30");

  // The runtime may also come second.
  EXPECT_EQ(reload_with(R"("hca_object": 10)"), "10");
  must_run("echo rxe0 hca_object=20 >" + file);
  EXPECT_TRUE(eventually([&] { return limit_of("/test/job") == "10"; }));
  EXPECT_EQ(reload_with(""), "20");
  EXPECT_EQ(limit_of("/test/job", "rxe1"), "max");
}

TEST_F(Backstop, ItComesAndGoesWithItsRuleAndLeavesCgroupsUsable) {
  start(R"({"cgroup": "/test/**/job", "backstop": {"hca_object": 7}})", kAcceptRisk);
  must_run("cd /sys/fs/cgroup; mkdir -p test/owned; chown -R 1501 test/owned; mkdir -p test/owned/job test/plain/job");
  const std::string file = cgroup_dir("/test/plain/job/rdma.max");
  EXPECT_TRUE(eventually([&] { return count_lines(read_value(file), "hca_handle=max hca_object=7") == 2; }));
  EXPECT_EQ(run({{"true"}, {}, cgroup_dir("/test/owned"), {}, {}}).status, 0);
  EXPECT_THAT(daemon_.ctl({"audit"}).out, HasSubstr("no backstop: /test/owned/job"));

  must_run("echo rxe0 hca_handle=3 >" + file);
  daemon_.stop(SIGKILL);
  start();
  EXPECT_THAT(read_value(file), AllOf(HasSubstr("rxe0 hca_handle=3 hca_object=max"), Not(HasSubstr("=7"))));
}

}  // namespace
}  // namespace rdmacg::test
