// Which hierarchy "auto" follows on a PBS node.
#include <gtest/gtest.h>

#include "host/cgroups.h"
#include "tests/support/subprocess.h"

namespace rdmacg::host {
namespace {

class PbsNode : public testing::Test {
 protected:
  PbsNode() { setenv("PBS_CONF_FILE", folder.path("pbs.conf").c_str(), 1); }
  ~PbsNode() override { unsetenv("PBS_CONF_FILE"); }

  void install_hook(const std::string& attributes = "", const std::string& more_controllers = "") {
    folder.write("pbs.conf", "PBS_START_MOM=1\nPBS_HOME=" + folder.path("spool") + "\n");
    folder.write("spool/mom_priv/hooks/pbs_cgroups.HK", "hook_name=pbs_cgroups\n" + attributes);
    folder.write("spool/mom_priv/hooks/pbs_cgroups.CF",
                 R"({"cgroup": {"cpuacct": {"enabled": false}, "memory": {"enabled": true})" + more_controllers + "}}");
  }

  void make_job_folder(const std::string& hierarchy) { folder.write(hierarchy + "/pbs_jobs.service/jobid/tasks", ""); }

  std::string choice(const std::vector<std::string>& mounted) {
    std::string mountinfo;
    for (const std::string& name : mounted) {
      mountinfo += fmt::format("30 25 0:27 / {} rw - {} none rw,{}{}\n", folder.path(name),
                               name == "unified" ? "cgroup2" : "cgroup", name == "systemd" ? "name=" : "", name);
    }
    return Hierarchy::find("auto", mountinfo).value().name();
  }

  test::TempDir folder;
  const std::vector<std::string> version1{"cpuacct", "memory", "cpuset", "freezer", "systemd"};
  const std::vector<std::string> hybrid{"cpuacct", "memory", "cpuset", "freezer", "systemd", "unified"};
};

TEST_F(PbsNode, HooksSettingsDecideBeforePbsHasStarted) {
  install_hook();
  EXPECT_EQ(choice(version1), "systemd");
  EXPECT_EQ(choice(hybrid), "systemd");
  EXPECT_EQ(choice({"cpuacct", "memory", "freezer"}), "memory");
}

TEST_F(PbsNode, JobFolderDecidesWithoutSettings) {
  make_job_folder("cpuset");
  EXPECT_EQ(choice(hybrid), "cpuset");
  make_job_folder("systemd");
  EXPECT_EQ(choice(version1), "systemd");
}

TEST_F(PbsNode, UsualHierarchyStaysIfItGetsTheJobs) {
  install_hook("", R"(, "freezer": {"enabled": true})");
  EXPECT_EQ(choice(version1), "freezer");
  install_hook();
  EXPECT_EQ(choice({"unified", "systemd"}), "unified");
  make_job_folder("unified");
  EXPECT_EQ(choice(hybrid), "unified");
}

TEST_F(PbsNode, UsualHierarchyStaysIfTheHookDoesNotRun) {
  EXPECT_EQ(choice(version1), "freezer");
  install_hook("enabled=false\n");
  EXPECT_EQ(choice(version1), "freezer");
  install_hook();
  folder.write("pbs.conf", "PBS_START_MOM=0\nPBS_HOME=" + folder.path("spool") + "\n");
  EXPECT_EQ(choice(hybrid), "unified");
}

TEST_F(PbsNode, DamagedSettingsLeaveSystemdsHierarchy) {
  install_hook();
  for (const char* settings : {"", "[1]", R"({"cgroup": 1})", R"({"cgroup": {"freezer": [)"}) {
    folder.write("spool/mom_priv/hooks/pbs_cgroups.CF", settings);
    EXPECT_EQ(choice(version1), "systemd") << settings;
  }
}

}  // namespace
}  // namespace rdmacg::host
