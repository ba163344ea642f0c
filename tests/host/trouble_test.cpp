// The daemon under load and in damaged surroundings: limits go on holding, and what does not work is said.
#include <filesystem>
#include <thread>

#include "base/files.h"
#include "base/text.h"
#include "protocol/shim_message.h"
#include "tests/host/fixture.h"

namespace rdmacg::test {
namespace {

using testing::HasSubstr;

class Trouble : public HostTest {
 protected:
  Trouble() : HostTest("rxe0") {}

  void start_denying(long pds) {
    daemon_.write_policy(
        fmt::format(R"({{"on_daemon_loss": "deny", "rules": [{{"cgroup": "/", "limits": {{"pd": {}}}}}]}})", pds));
    daemon_.start();
    started_ = true;
  }
  [[nodiscard]] std::string runtime_file(const char* name) const { return daemon_.runtime_dir() + "/" + name; }
};

// The daemon gets a tenth of the time, as on a node whose ranks are all starting.
TEST_F(Trouble, ASlowDaemonAdmitsExactlyTheLimitAndFailsNoOpen) {
  constexpr int kRanks = 100;
  constexpr int kContexts = 8;
  constexpr long kLimit = 500;
  start_denying(kLimit);
  std::vector<Puppet> ranks;
  std::generate_n(std::back_inserter(ranks), kRanks, [&] { return start_job(); });
  const Subprocess brake({.argv = {"sh", "-c", "while kill -STOP $0; do sleep 0.9; kill -CONT $0; sleep 0.01; done",
                                   std::to_string(daemon_.pid())}});
  for (Puppet& rank : ranks) {
    for (int i = 0; i < kContexts; ++i) rank.write_line("open rxe0\ncreate pd 1");
  }
  std::jthread release([&] {
    std::this_thread::sleep_for(std::chrono::seconds(3));
    kill(-brake.pid(), SIGKILL);
    while (brake.running()) std::this_thread::yield();
    daemon_.signal(SIGCONT);
  });
  long admitted = 0;
  for (Puppet& rank : ranks) {
    for (int i = 0; i < kContexts; ++i) {
      ASSERT_EQ(rank.answer(), done()) << rank.err();
      admitted += rank.answer().count;
    }
  }
  EXPECT_EQ(admitted, kLimit);
}

TEST_F(Trouble, AJobThatGivesUpIsLogged) {
  start_daemon(R"("pd": 4)");
  Puppet job = open_job();
  daemon_.signal(SIGSTOP);
  EXPECT_EQ(job("create pd 9"), done(9));
  daemon_.signal(SIGCONT);
  const std::string line = fmt::format("process {} of user {} gave up waiting for rdmacgd", job.pid(), getuid());
  EXPECT_TRUE(eventually([&] { return contains(daemon_.log(), line); })) << daemon_.log();
}

TEST_F(Trouble, TheRuntimeFolderIsMadeAgainWithAllThatWasInIt) {
  start_denying(4);
  ASSERT_EQ(daemon_.ctl({"set", "/", "cq=2"}).status, 0);
  Puppet running = open_job();
  running.must("create pd 3");
  for (const char* lost : {"", kShimSocket, kControlSocket, kDenyFlag, "state.jsonl"}) {
    std::filesystem::remove_all(runtime_file(lost));
    const auto exists = [&](const char* name) { return std::filesystem::exists(runtime_file(name)); };
    ASSERT_TRUE(eventually([&] {
      return std::ranges::all_of(std::array{kShimSocket, kControlSocket, kDenyFlag, "state.jsonl"}, exists);
    })) << lost;
    EXPECT_EQ(open_job()("create pd 9"), refused_after(1)) << lost;
  }
  daemon_.stop(SIGKILL);
  daemon_.start();
  EXPECT_EQ(open_job()("create cq 9"), refused_after(2));
}

TEST_F(Trouble, ADamagedStateLogIsReportedAndItsOtherRecordsAreUsed) {
  start_daemon();
  ASSERT_EQ(daemon_.ctl({"set", "/", "pd=4"}).status, 0);
  daemon_.stop();
  write_file(runtime_file("state.jsonl"), read_value(runtime_file("state.jsonl")) + "\n{\"group\": \x01\n[]\n");
  daemon_.start();
  EXPECT_THAT(daemon_.log(), HasSubstr("state.jsonl"));
  EXPECT_THAT(daemon_.ctl({"doctor"}).out, HasSubstr("state.jsonl"));
  EXPECT_EQ(open_job()("create pd 9"), refused_after(4));
}

TEST_F(Trouble, AJobWhoseDeviceIsLostFromTheStateLogIsAdoptedWhereItRuns) {
  start_daemon(R"("pd": 4)");
  Puppet job = open_job();
  job.must("create pd 3");
  daemon_.stop();
  ASSERT_EQ(run({{"sed", "-i", R"(s/^{"device":/damaged/)", runtime_file("state.jsonl")}}).status, 0);
  daemon_.start();
  EXPECT_THAT(daemon_.log(), HasSubstr("lines are damaged"));
  EXPECT_EQ(open_job()("create pd 9"), refused_after(1));
}

// Any user can take them. Were each locked byte kept as a tag, these would fill 200 MB.
TEST_F(Trouble, LocksOnOtherFilesAreNotKept) {
  const TempDir folder;
  std::vector<Fd> files;
  for (int file = 0; file < 200; ++file) {
    const Fd& fd =
        files.emplace_back(open(folder.path(std::to_string(file)).c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600));
    for (off_t at = 0; at < 100; ++at) {
      const struct flock lock { .l_type = F_RDLCK, .l_start = (file * 100 + at) * 1000, .l_len = 200 };
      ASSERT_EQ(fcntl(fd.get(), F_OFD_SETLK, &lock), 0);
    }
  }
  const auto peak_kibibytes = [&] {
    const std::string status = read_value(fmt::format("/proc/{}/status", daemon_.pid()));
    return std::stol(status.substr(status.find("VmHWM:") + 6));
  };
  start_daemon();
  const long usual = peak_kibibytes();
  // An account that was closed in the daemon's absence makes the scan read every lock.
  Puppet job = open_job();
  daemon_.stop();
  job.must("close");
  daemon_.start();
  EXPECT_LT(peak_kibibytes() - usual, 50'000);
}

TEST_F(Trouble, ARunIsReportedHoweverManyOthersStartBesideIt) {
  start_daemon();
  const auto in_run = [&](const char* option) {
    Environment env = daemon_.env();
    env.insert({{"LD_PRELOAD", STANDIN_LIBRARY}, {"SYSFS_PATH", STANDIN_SYSFS}});
    return Puppet({{product_path("bin/rdmactl"), "run", option, PUPPET}, env});
  };
  Puppet reported = in_run("--report");
  for (const char* command : {"open rxe0", "create pd 3", "close"}) reported.must(command);
  for (int other = 0; other < 70; ++other) in_run("--limit=pd=1").must("open rxe0");
  EXPECT_EQ(reported.wait(), 0);
  EXPECT_THAT(reported.err(), HasSubstr("peaks on rxe0: pd 3"));
}

// The stand-in has no netlink.
TEST_F(Trouble, AnAuditThatCannotAskTheKernelIsNotClean) {
  start_daemon();
  const Outcome audit = daemon_.ctl({"audit"});
  EXPECT_EQ(audit.status, 1);
  EXPECT_THAT(audit.out, testing::ContainsRegex("not checked: .*rxe0"));
}

}  // namespace
}  // namespace rdmacg::test
