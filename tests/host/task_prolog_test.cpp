// What Slurm's task prolog puts into a job's environment.
#include <gmock/gmock.h>

#include <filesystem>

#include "base/result.h"
#include "base/text.h"
#include "protocol/shim_message.h"
#include "tests/support/subprocess.h"

namespace rdmacg::test {
namespace {

class TaskProlog : public testing::Test {
 protected:
  TaskProlog() {
    const char* installed = std::getenv("RDMACG_PREFIX");
    write_file(shim_, "");
    std::filesystem::create_directories(prefix_.path() + "/share/rdmacg/slurm");
    std::filesystem::create_directory(runtime_);
    std::filesystem::copy_file(installed != nullptr ? installed + std::string(kProlog) : SLURM_SCRIPTS "/task-prolog",
                               prefix_.path() + kProlog);
  }

  // The job's environment once Slurm has followed the prolog's directives.
  [[nodiscard]] Environment after_prolog(Environment job) const {
    Spawn spawn{.argv = {"env", "-i", fmt::format("{}={}", kRuntimeDirVariable, runtime_)}};
    for (const auto& [name, value] : job) spawn.argv.push_back(fmt::format("{}={}", name, value));
    spawn.argv.insert(spawn.argv.end(), {"/bin/sh", prefix_.path() + kProlog});
    const Outcome outcome = run(spawn);
    EXPECT_EQ(outcome.status, 0);
    for (const std::string_view line : split(outcome.out, "\n")) {
      const std::string operand(line.substr(line.find(' ') + 1));
      const std::string name = operand.substr(0, operand.find('='));
      job.erase(name);
      if (line.starts_with("export ")) job[name] = operand.substr(name.size() + 1);
    }
    return job;
  }

  static constexpr const char* kProlog = "/share/rdmacg/slurm/task-prolog";
  TempDir prefix_;
  std::string shim_ = prefix_.path() + "/lib/librdmacg-shim.so";
  std::string runtime_ = prefix_.path() + "/run";
  std::string binds_ = shim_ + "," + runtime_;
};

TEST_F(TaskProlog, ChangesNothingUnderTheKernelMeter) {
  write_file(fmt::format("{}/{}", runtime_, kKernelMeterFlag), "");
  EXPECT_EQ(after_prolog({}), Environment{});
}

TEST_F(TaskProlog, HasApptainerBindWhatThePreloadNeeds) {
  EXPECT_EQ(after_prolog({}), (Environment{{"LD_PRELOAD", shim_}, {"APPTAINER_BIND", binds_}}));
}

TEST_F(TaskProlog, KeepsTheJobsOwnBindsAndAddsNothingForAStep) {
  for (const char* variable : {"APPTAINER_BIND", "SINGULARITY_BIND"}) {
    const Environment batch = after_prolog({{variable, "/my data:/data:ro,/*"}});
    EXPECT_EQ(batch, (Environment{{"LD_PRELOAD", shim_}, {variable, "/my data:/data:ro,/*," + binds_}}));
    EXPECT_EQ(after_prolog(batch), batch);
  }
}

TEST_F(TaskProlog, GivesWayToASingularityBindThatTheBatchScriptSet) {
  Environment step = after_prolog({});
  step["SINGULARITY_BIND"] = "/data";
  EXPECT_EQ(after_prolog(step), (Environment{{"LD_PRELOAD", shim_}, {"SINGULARITY_BIND", "/data," + binds_}}));
}

TEST_F(TaskProlog, BindsNoFolderThatThisNodeLacks) {
  const Environment batch = after_prolog({});
  std::filesystem::remove(runtime_);
  EXPECT_EQ(after_prolog(batch)["APPTAINER_BIND"], shim_);
}

TEST_F(TaskProlog, LeavesAValueWithANewlineAlone) {
  const Environment job{{"APPTAINER_BIND", "/a\nunset HOME"}, {"HOME", "/home"}};
  EXPECT_EQ(after_prolog(job), job);
}

}  // namespace
}  // namespace rdmacg::test
