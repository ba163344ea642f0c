// What the shim takes of a job's descriptors and stderr, and what it says when it cannot count.
#include <sys/resource.h>

#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "tests/host/fixture.h"
#include "tests/host/mock_daemon.h"

namespace rdmacg::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

std::function<void()> limit(decltype(RLIMIT_NOFILE) resource, rlim_t value) {
  return [=] {
    const rlimit both{value, value};
    setrlimit(resource, &both);
  };
}

long account_descriptors(const Puppet& job) {
  return std::ranges::count_if(list_folder(fmt::format("/proc/{}/fd", job.pid())), [&](const std::string& fd) {
    return contains(read_link(fmt::format("/proc/{}/fd/{}", job.pid(), fd)), "memfd:rdmacg");
  });
}

class Footprint : public HostTest {
 protected:
  Footprint() : HostTest("rxe0") {}

  static Puppet job_of(const std::string& runtime_dir, std::vector<std::string> argv = {PUPPET}) {
    return Puppet({.argv = std::move(argv),
                   .env = {{kRuntimeDirVariable, runtime_dir},
                           {"LD_PRELOAD", product_path("lib/librdmacg-shim.so") + ":" STANDIN_LIBRARY},
                           {"SYSFS_PATH", STANDIN_SYSFS}}});
  }
};

class WithOrWithoutDaemon : public Footprint, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) start_daemon();
  }
};

// The shim does not see close(), so the account of the last context waits for the next open.
TEST_P(WithOrWithoutDaemon, AServerThatReusesEachContextsNumberKeepsOneAccount) {
  Puppet job = start_job(limit(RLIMIT_NOFILE, 1024));
  EXPECT_EQ(job("serve rxe0 600"), done(600));
  EXPECT_EQ(account_descriptors(job), 1);
  EXPECT_EQ(job("mappings"), done(1));
}

TEST_P(WithOrWithoutDaemon, ContextsClosedInAnyOrderOnTwoDevicesLeaveFewAccounts) {
  Puppet job = start_job();
  EXPECT_EQ(job("shuffle - 3000 8"), done(3000));
  EXPECT_LE(account_descriptors(job), 3 * 8);
  EXPECT_LE(job("mappings").count, 3 * 8);
}

TEST_P(WithOrWithoutDaemon, OneOpenFreesTheAccountsOfAllContextsClosedBeforeIt) {
  Puppet job = start_job();
  EXPECT_EQ(job("burst rxe0 100"), done(100));
  job.must("open rxe0");
  EXPECT_EQ(account_descriptors(job), 1);
}

INSTANTIATE_TEST_SUITE_P(Footprint, WithOrWithoutDaemon, testing::Bool());

TEST_F(Footprint, ContextsThatOutliveTheirDescriptorsStayChargedAndTakeNoDescriptor) {
  start_daemon();
  Puppet job = start_job();
  EXPECT_EQ(job("strand rxe0 100"), done(100));
  EXPECT_EQ(current("hca_handle"), 100);
  // Those that the last whole sweep has not seen are at most a quarter.
  EXPECT_LE(account_descriptors(job), 4 + 25);
}

TEST_F(Footprint, AContextIsNotTaggedInACrowd) {
  MockDaemon daemon;
  daemon.start_heartbeat();
  daemon.bind();
  daemon.listen();
  Puppet job = job_of(daemon.runtime_dir());
  job.write_line("open rxe0");
  daemon.accept();
  std::vector<bool> tagged;
  for (const Count crowd : {5000, 5000, 3, 3}) {
    const Request request = daemon.receive();
    tagged.push_back(contains(read_value(fmt::format("/proc/{}/fdinfo/{}", job.pid(), request.context_fd)), "OFDLCK"));
    daemon.answer({.value = crowd});
    EXPECT_EQ(daemon.receive().type, RequestType::opened);
    EXPECT_EQ(job.answer(), done());
    job.write_line("open rxe0");
  }
  EXPECT_THAT(tagged, ElementsAre(true, false, false, true));
}

// The reply to `open` says how many contexts the device has.
TEST_F(Footprint, TheDaemonReportsACrowdOnOneDeviceOnly) {
  start_daemon();
  Puppet job = start_job(limit(RLIMIT_NOFILE, 8192));
  const auto tags = [&] {
    const std::string folder = fmt::format("/proc/{}/fdinfo/", job.pid());
    return std::ranges::count_if(list_folder(folder),
                                 [&](const std::string& fd) { return contains(read_value(folder + fd), "OFDLCK"); });
  };
  for (int i = 0; i < 1100; ++i) job.must("open rxe0");
  EXPECT_EQ(current("hca_handle"), 1100);
  EXPECT_EQ(tags(), 1024);
  for (int i = 0; i < 3; ++i) job.must("open mlx5_0");
  EXPECT_EQ(tags(), 1024 + 3);
}

TEST_F(Footprint, ADriversEagainStaysEagain) {
  start_daemon();
  Puppet job = open_job();
  job.must("create pd 1");
  job.must(fmt::format("fail create {}", EAGAIN));
  EXPECT_EQ(job("create mr 1 1"), (Answer{0, EAGAIN}));
  EXPECT_EQ(job("create mr 1 1"), done());
  EXPECT_EQ(job.err(), "");
}

TEST_F(Footprint, EagainStaysEagainWithoutADaemon) {
  Puppet job = open_job();
  job.must(fmt::format("fail create {}", EAGAIN));
  EXPECT_EQ(job("create pd 1"), (Answer{0, EAGAIN}));
}

TEST_F(Footprint, AJobUnderValgrindIsLimited) {
  start_daemon(R"("mr": 2000)");
  Puppet job = job_of(daemon_.runtime_dir(), {"valgrind", "--quiet", "--tool=none", PUPPET});
  job.must("open rxe0");
  job.must("create pd 1");
  EXPECT_EQ(job("create mr 2100 1"), refused_after(2000));
}

TEST_F(Footprint, AJobWhoseFileSizeLimitStopsTheCountIsToldOnce) {
  start_daemon(R"("pd": 2000)");
  Puppet job = open_job(limit(RLIMIT_FSIZE, 8192));
  EXPECT_EQ(job("create pd 100"), done(100));
  EXPECT_EQ(job.err(), "");
  EXPECT_EQ(job("create pd 2000"), done(2000));
  const std::string err = job.err();
  EXPECT_THAT(split(err, "\n"), ElementsAre(AllOf(StartsWith("rdmacg: not metered: "), HasSubstr("ulimit -v -f"))));
}

TEST_F(Footprint, AJobWithoutTheRuntimeFolderOrSocketIsToldOnceWhatToBind) {
  const TempDir empty;
  for (const std::string& folder : {empty.path(), empty.path() + "/missing"}) {
    Puppet job = job_of(folder);
    job.must("reopen rxe0 3");
    job.must("open rxe0");
    EXPECT_EQ(job("create pd 3"), done(3));
    EXPECT_EQ(job.err(), fmt::format("rdmacg: not metered: cannot reach {0}/shim.sock (start rdmacgd, or bind {0} into "
                                     "the container)\n",
                                     folder));
  }
}

// As rdmacgd does for itself.
TEST_F(Footprint, AJobThatNamesDevNullAsTheRuntimeFolderIsToldNothing) {
  Puppet job = job_of("/dev/null");
  EXPECT_EQ(job("open rxe0"), done());
  EXPECT_EQ(job.err(), "");
}

TEST_F(Footprint, AFullStderrDoesNotHangTheJob) {
  start_daemon(R"("pd": 1)");
  Puppet job = open_job([] {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_NONBLOCK) != 0) abort();
    const std::array<char, 4096> filler{};
    while (write(ends[1], filler.data(), filler.size()) > 0) {
    }
    if (fcntl(ends[1], F_SETFL, 0) != 0 || dup2(ends[1], STDERR_FILENO) < 0) abort();
  });
  EXPECT_EQ(job("create pd 2"), refused_after(1));
}

TEST_F(Footprint, AFileThatTookStderrsNumberIsNotWrittenTo) {
  start_daemon(R"("pd": 1)");
  const TempDir folder;
  Puppet job = open_job();
  job.must("replace-stderr " + folder.path() + "/data");
  EXPECT_EQ(job("create pd 2"), refused_after(1));
  EXPECT_EQ(std::filesystem::file_size(folder.path() + "/data"), 0);
}

}  // namespace
}  // namespace rdmacg::test
