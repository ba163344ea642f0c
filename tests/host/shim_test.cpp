// What the shim charges through the real providers, and what a program must not notice of it.
#include <sys/resource.h>
#include <sys/stat.h>

#include <set>

#include "base/files.h"
#include "base/text.h"
#include "tests/host/fixture.h"

namespace rdmacg::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr bool kSanitized = !std::string_view(SANITIZERS).empty();

long pages(long count) { return count * sysconf(_SC_PAGESIZE); }

std::string refusal(std::string_view resource, std::string_view device, long held, long limit) {
  return fmt::format("rdmacg: refused {} on {}: / holds {} of {} (see: rdmactl why)\n", resource, device, held, limit);
}

struct Route {
  std::string name;
  std::string device;
  std::string kind;  // as the puppet calls it
  long detail;
  std::string resource;

  friend std::ostream& operator<<(std::ostream& out, const Route& route) { return out << route.name; }
};

class EveryRoute : public HostTest, public testing::WithParamInterface<Route> {
 protected:
  EveryRoute() : HostTest(GetParam().device) {}
};

TEST_P(EveryRoute, IsChargedAsItsKindUpToTheLimit) {
  constexpr long kLimit = 5;
  const Route& route = GetParam();
  const auto create = [&](long count) { return fmt::format("create {} {} {}", route.kind, count, route.detail); };
  start_daemon(fmt::format(R"("{}": {})", route.resource, kLimit));
  Puppet job = open_job();
  job.must("create pd 1");
  job.must("create cq 1");
  const long room = kLimit - current(route.resource);

  EXPECT_EQ(job(create(room + 2)), refused_after(room));
  EXPECT_EQ(current(route.resource), kLimit);
  EXPECT_EQ(current("hca_object"), job("standin handles").count);
  EXPECT_EQ(usage(route.resource, "refused"), 2);
  EXPECT_EQ(job.err(), refusal(route.resource, device_, kLimit, kLimit));

  EXPECT_EQ(job(fmt::format("free {} 1", route.kind)), done());
  EXPECT_EQ(current(route.resource), kLimit - 1);
  EXPECT_EQ(job(create(2)), refused_after(1));
  EXPECT_EQ(current("hca_object"), job("standin handles").count);
}

// Opcodes and key modes are those of the adapter's programming manual, as in the kernel's mlx5_ifc.h.
std::vector<Route> routes() {
  std::vector<Route> all{
      {"Xrcd", "mlx5_0", "xrcd", 0, "other"},
      {"Umem", "mlx5_0", "umem", 1, "other"},
      {"IndirectKey", "mlx5_0", "indirect-key", 0, "fmr"},
      {"DevxCq", "mlx5_0", "devx", 0x400, "cq"},
      {"DevxQp", "mlx5_0", "devx", 0x500, "qp"},
      {"DevxDct", "mlx5_0", "devx", 0x710, "qp"},
      {"DevxSrq", "mlx5_0", "devx", 0x700, "srq"},
      {"DevxXrcSrq", "mlx5_0", "devx", 0x705, "srq"},
      {"DevxXrq", "mlx5_0", "devx", 0x717, "srq"},
      {"DevxRmp", "mlx5_0", "devx", 0x90c, "srq"},
      {"DevxPd", "mlx5_0", "devx", 0x800, "pd"},
      {"DevxSq", "mlx5_0", "devx", 0x904, "other"},
      {"DevxGeneralObject", "mlx5_0", "devx", 0xa00, "other"},
      {"DevxPageListKey", "mlx5_0", "devx-key", 1, "mr"},
      {"DevxKeyList", "mlx5_0", "devx-key", 2, "fmr"},
      {"DevxFixedSizeKeyList", "mlx5_0", "devx-key", 3, "fmr"},
      {"DevxDeviceMemoryKey", "mlx5_0", "devx-key", 5, "mr"},
  };
  for (const std::string device : {"rxe0", "mlx5_0"}) {
    for (const std::string kind : {"pd", "cq", "qp", "srq", "ah", "mr", "mw"}) {
      all.push_back({fmt::format("{}_{}", device, kind), device, kind, 1, kind == "mw" ? "fmr" : kind});
    }
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Providers, EveryRoute, testing::ValuesIn(routes()), testing::PrintToStringParamName());

class Mlx5 : public HostTest {
 protected:
  Mlx5() : HostTest("mlx5_0") {}
};

TEST_F(Mlx5, UmemsAndRegionsShareOneBudgetOfWholePages) {
  start_daemon(fmt::format(R"("mr_mem": {})", pages(10)));
  Puppet job = open_job();
  job.must("create pd 1");
  EXPECT_EQ(job(fmt::format("create mr 1 {}", pages(3))), done());
  EXPECT_EQ(job(fmt::format("create umem 3 {}", pages(2) + 1)), refused_after(2));
  EXPECT_EQ(current("mr_mem"), pages(9));
  EXPECT_EQ(current("hca_object"), job("standin handles").count);
  EXPECT_THAT(job.err(), HasSubstr("refused mr_mem on mlx5_0"));

  EXPECT_EQ(job("free umem 2"), done(2));
  EXPECT_EQ(current("mr_mem"), pages(3));
}

TEST_F(Mlx5, KeysMadeByDevxPinNothing) {
  start_daemon(R"("mr_mem": 0)");
  Puppet job = open_job();
  job.must("create pd 1");
  EXPECT_EQ(job("create devx-key 2 1"), done(2));
  EXPECT_EQ(job("create indirect-key 2"), done(2));
  EXPECT_EQ(current("mr_mem"), 0);
}

TEST_F(Mlx5, ReregisteringChargesOnlyWhatSucceeds) {
  start_daemon(fmt::format(R"("mr_mem": {})", pages(8)));
  Puppet job = open_job();
  job.must("create pd 1");
  job.must(fmt::format("create mr 1 {}", pages(5)));
  EXPECT_EQ(job(fmt::format("reregister mr {}", pages(9))), refused_after(0));
  job.must(fmt::format("fail create {}", EFAULT));
  EXPECT_EQ(job(fmt::format("reregister mr {}", pages(7))), (Answer{0, EFAULT}));
  EXPECT_EQ(current("mr_mem"), pages(5));

  EXPECT_EQ(job(fmt::format("reregister mr {}", pages(8))), done());
  EXPECT_EQ(current("mr_mem"), pages(8));
  EXPECT_EQ(job(fmt::format("reregister mr {}", pages(2))), done());
  EXPECT_EQ(current("mr_mem"), pages(2));
  EXPECT_EQ(job("free mr 1"), done());
  EXPECT_EQ(current("mr_mem"), 0);
}

TEST_F(Mlx5, UarsCountAsOtherWhoeverAskedForThem) {
  start_daemon();
  Puppet job = open_job();
  const long at_open = job("standin handles").count;
  EXPECT_GT(at_open, 0);
  EXPECT_EQ(current("other"), at_open);

  job.must("create pd 1");
  job.must("create cq 1");
  job.must("create qp 100");
  const long with_qps = job("standin handles").count - 102;
  EXPECT_GT(with_qps, at_open);
  EXPECT_EQ(current("other"), with_qps);

  job.must("create uar 20");
  const long with_own = job("standin handles").count - 102;
  EXPECT_GT(with_own, with_qps);
  EXPECT_EQ(current("other"), with_own);
}

TEST_F(Mlx5, ARefusedUarFailsTheQpThatNeededIt) {
  start_daemon(R"("other": 1)");
  Puppet job = open_job();
  job.must("create pd 1");
  job.must("create cq 1");
  EXPECT_EQ(job("create qp 1"), refused_after(0));
  EXPECT_EQ(current("qp"), 0);
  EXPECT_EQ(job.err(), refusal("other", device_, 1, 1));
}

// The provider tries each open several times, with ever older forms of the command.
TEST_F(Mlx5, ARefusedOpenPrintsOneLine) {
  start_daemon(R"("hca_handle": 1)");
  Puppet job = open_job();
  EXPECT_EQ(job("open mlx5_0"), refused_after(0));
  EXPECT_EQ(job.err(), refusal("hca_handle", device_, 1, 1));
  EXPECT_EQ(job("standin contexts"), done(1));
  EXPECT_EQ(ask("Describe")["contexts"], 1);

  job.must("close");
  EXPECT_EQ(job("open mlx5_0"), done());
  EXPECT_EQ(current("hca_handle"), 1);
}

TEST_F(Mlx5, AnUnknownCommandIsForwardedAndShowsInTheAudit) {
  start_daemon();
  Puppet job = open_job();
  job.must("create pd 1");
  job.must("create cq 1");
  job.must("create qp 1");
  EXPECT_THAT(ask("Audit")["unknown_commands"], IsEmpty());

  EXPECT_EQ(job("future"), done());
  EXPECT_EQ(job("future"), done());
  EXPECT_EQ(current("hca_object"), job("standin handles").count - 2);
  const Json unknown = ask("Audit")["unknown_commands"];
  ASSERT_EQ(unknown.size(), 1) << unknown;
  EXPECT_EQ(unknown[0]["pid"], job.pid());
  EXPECT_EQ(unknown[0]["device"], "mlx5_0");
  EXPECT_EQ(unknown[0]["description"], "driver 1, object 0x7f, method 0x0");
}

TEST_F(Mlx5, AnImportedContextSharesTheBudgetAndTakesNoHandle) {
  start_daemon(R"("pd": 5, "hca_handle": 1)");
  Puppet job = open_job();
  job.must("create pd 2");
  EXPECT_EQ(job("import"), done());
  EXPECT_EQ(job("create pd 4"), refused_after(3));
  EXPECT_EQ(current("hca_handle"), job("standin contexts").count);
  EXPECT_EQ(current("hca_object"), job("standin handles").count);

  EXPECT_EQ(job("free pd 5"), done(5));
  EXPECT_EQ(current("pd"), 0);
  EXPECT_EQ(job.wait(), 0);
  EXPECT_EQ(current("hca_object"), 0);
}

TEST_F(Mlx5, EachDeviceHasItsOwnBudget) {
  start_daemon(R"("pd": 2)");
  Puppet job = open_job();
  EXPECT_EQ(job("create pd 3"), refused_after(2));
  job.must("open rxe0");
  EXPECT_EQ(job("create pd 3"), refused_after(2));
  EXPECT_EQ(job.err(), refusal("pd", "mlx5_0", 2, 2) + refusal("pd", "rxe0", 2, 2));
}

class Shim : public HostTest {
 protected:
  Shim() : HostTest("rxe0") {}

  static std::function<void()> limit_file_size(rlim_t bytes) {
    return [bytes] {
      const rlimit limit{bytes, bytes};
      setrlimit(RLIMIT_FSIZE, &limit);
    };
  }

  static void expect_no_leak_from_reopening(Puppet& job) {
    job.must("reopen rxe0 10");
    const Answer descriptors = job("descriptors");
    const Answer mappings = job("mappings");
    EXPECT_GT(mappings.count, 0);
    for (int batch = 0; batch < 5; ++batch) EXPECT_EQ(job("reopen rxe0 500"), done(500));
    EXPECT_EQ(job("descriptors"), descriptors);
    EXPECT_EQ(job("mappings"), mappings);
  }
};

TEST_F(Shim, ARejectedCreateIsNotChargedAndKeepsItsErrno) {
  start_daemon(R"("pd": 1)");
  Puppet job = open_job();
  job.must(fmt::format("fail create {}", EINVAL));
  EXPECT_EQ(job("create pd 1"), (Answer{0, EINVAL}));
  EXPECT_EQ(usage("pd", "peak"), 0);
  EXPECT_EQ(job("create pd 2"), refused_after(1));
}

TEST_F(Shim, ARejectedOpenLeavesNoAccount) {
  start_daemon(R"("hca_handle": 1)");
  Puppet job = start_job();
  job.must(fmt::format("fail create {}", EIO));
  EXPECT_EQ(job("open rxe0"), (Answer{0, EIO}));
  EXPECT_EQ(ask("Describe")["contexts"], 0);
  EXPECT_EQ(job("open rxe0"), done());
}

TEST_F(Shim, ARejectedDestroyStaysCharged) {
  start_daemon(R"("pd": 1)");
  Puppet job = open_job();
  job.must("create pd 1");
  job.must(fmt::format("fail destroy {}", EBUSY));
  EXPECT_EQ(job("free pd 1"), (Answer{0, EBUSY}));
  EXPECT_EQ(job("create pd 1"), refused_after(0));
  EXPECT_EQ(job("free pd 1"), done());
  EXPECT_EQ(current("pd"), 0);
}

TEST_F(Shim, HandlesThatPassBetweenThreadsAndKindsLeaveNoCharge) {
  // Two threads make PDs and two make MRs, so these limits are just enough.
  start_daemon(R"("pd": 3, "mr": 2)");
  Puppet job = open_job();
  job.must("create pd 1");
  EXPECT_EQ(job("churn-in-threads each 50000"), done(4 * 50000L));
  EXPECT_EQ(current("pd"), 1);
  EXPECT_EQ(current("mr"), 0);
  EXPECT_EQ(current("mr_mem"), 0);
  EXPECT_EQ(current("hca_object"), job("standin handles").count);
}

TEST_F(Shim, TheHandleTableGrowsPastItsFirstViews) {
  start_daemon();
  Puppet job = open_job();
  job.must("create pd 1");
  const long first_views = job("mappings").count;
  EXPECT_EQ(job("create mr 140000 1"), done(140000));
  EXPECT_GE(job("mappings").count, first_views + 3);
  EXPECT_EQ(current("mr_mem"), pages(140000));
  EXPECT_EQ(job("free mr 140000"), done(140000));
  EXPECT_EQ(current("mr_mem"), 0);
  EXPECT_EQ(current("hca_object"), 1);
}

TEST_F(Shim, ReopeningLeaksNothingInTheJobOrTheDaemon) {
  const auto count_descriptors = [&] { return std::ssize(list_folder(fmt::format("/proc/{}/fd", daemon_.pid()))); };
  const auto daemon_mappings = [&] {
    return contains(read_value(fmt::format("/proc/{}/maps", daemon_.pid())), "memfd:rdmacg");
  };
  start_daemon(R"("hca_handle": 1)");
  ask("ListHistory");  // Once this is answered, the daemon has opened all its own files.
  const long descriptors = count_descriptors();
  Puppet job = start_job();
  expect_no_leak_from_reopening(job);
  EXPECT_EQ(ask("Describe")["contexts"], 0);
  EXPECT_FALSE(daemon_mappings());
  // What remains is the daemon's /proc/self/fd, the job's connection, and four files on the last opener.
  EXPECT_TRUE(eventually([&] { return count_descriptors() <= descriptors + 6; }));
  job.write_line("exit");
  EXPECT_TRUE(eventually([&] { return count_descriptors() <= descriptors + 1; }));
}

TEST_F(Shim, OpenersThatTakeTurnsAreNotWatchedWithoutAnAccount) {
  start_daemon();
  std::array jobs{start_job(), start_job(), start_job()};
  for (Puppet& job : jobs) job.must("reopen rxe0 2");
  EXPECT_EQ(ask("Describe")["contexts"], 0);
  const std::string folder = fmt::format("/proc/{}/fd/", daemon_.pid());
  const auto is_pidfd = [&](const std::string& fd) { return contains(read_link(folder + fd), "pidfd"); };
  EXPECT_EQ(std::ranges::count_if(list_folder(folder), is_pidfd), 1);
}

TEST_F(Shim, AContextOpenedAfterExecIsLimitedUnderTheNewName) {
  start_daemon(R"("pd": 2)");
  Puppet job = open_job();
  EXPECT_EQ(ask("ListProcesses")["processes"][0]["command"], "puppet");
  job.must("exec");
  job.must("open rxe0");
  EXPECT_EQ(job("create pd 3"), refused_after(2));
  EXPECT_EQ(ask("ListProcesses")["processes"][0]["command"], "exe");
}

TEST_F(Shim, AProcessWhoseFirstThreadEndsBetweenTwoOpensStaysLimited) {
  start_daemon(R"("hca_handle": 2)");
  Puppet job = open_job();
  job.must("end-first-thread");
  ASSERT_TRUE(eventually([&] { return read_link(fmt::format("/proc/{}/root", job.pid())).empty(); }));
  EXPECT_EQ(job("open rxe0"), done());
  EXPECT_EQ(job("open rxe0"), refused_after(0));
}

TEST_F(Shim, ReopeningLeaksNothingWithoutADaemon) {
  Puppet job = start_job();
  expect_no_leak_from_reopening(job);
}

TEST_F(Shim, ASmallFileSizeLimitOnlyShortensTheHandleTable) {
  start_daemon();
  Puppet job = open_job(limit_file_size(8192));
  EXPECT_EQ(job("create pd 600"), done(600));
  EXPECT_EQ(current("pd"), 512);
  EXPECT_THAT(ask("Audit")["unknown_commands"].dump(), HasSubstr("88 creates that found no room"));
  EXPECT_EQ(job("free pd 600"), done(600));
  EXPECT_EQ(current("pd"), 0);
  EXPECT_EQ(job.wait(), 0);
}

TEST_F(Shim, AFileSizeLimitBelowOnePageIsExplainedOnce) {
  start_daemon();
  Puppet job = open_job(limit_file_size(1024));
  EXPECT_EQ(job("create pd 3"), done(3));
  EXPECT_EQ(job.wait(), 0);
  const std::string err = job.err();
  EXPECT_THAT(split(err, "\n"), ElementsAre(testing::StartsWith("rdmacg: not metered: ")));
}

// Here even the explanation, written to a file, would raise the signal.
TEST_F(Shim, AFileSizeLimitOfZeroRaisesNoSignal) {
  start_daemon();
  Puppet job = open_job(limit_file_size(0));
  EXPECT_EQ(job("create pd 3"), done(3));
  EXPECT_EQ(job.wait(), 0);
}

TEST_F(Shim, AStderrThatNobodyReadsRaisesNoSigpipe) {
  start_daemon(R"("pd": 1)");
  Puppet job = open_job([] {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0 || dup2(ends[1], STDERR_FILENO) < 0) abort();
  });
  EXPECT_EQ(job("create pd 2"), refused_after(1));
  EXPECT_EQ(job.wait(), 0);
}

TEST_F(Shim, KeepsErrnoWithCreditWithoutItAndWithoutADaemon) {
  const std::string create = fmt::format("errno is {}", EDOM);
  Puppet alone = open_job();
  EXPECT_EQ(alone(create), (Answer{1, EDOM}));

  start_daemon(R"("pd": 1000)");
  Puppet job = open_job();
  const long requests = ask("Describe")["shim_requests"];
  for (int i = 0; i < 200; ++i) ASSERT_EQ(job(create), (Answer{1, EDOM}));
  EXPECT_GT(ask("Describe")["shim_requests"], requests);
}

// Its first ioctl makes the shim look for the next one, and dlsym() would clear the message.
TEST_F(Shim, KeepsDlerror) { EXPECT_EQ(start_job()("dlerror libnowhere.so"), done()); }

TEST_F(Shim, ACallerOfDlopenKeepsItsRunpath) { EXPECT_EQ(start_job()("dlopen libhost-plugin.so"), done()); }

TEST_F(Shim, OtherIoctlsReachALaterPreload) {
  Puppet job = start_job();
  const long before = job("standin ioctls").count;
  EXPECT_EQ(job("ioctl pipe 7"), done(7));
  EXPECT_EQ(job("standin ioctls"), done(before + 1));
}

// The given column of each line that readelf prints about the shim and that holds `marker`.
std::set<std::string> elf_column(const std::string& option, std::string_view marker, std::size_t column) {
  const Outcome outcome =
      run({.argv = {"readelf", "--wide", option, product_path("lib/librdmacg-shim.so")}, .env = {{"LC_ALL", "C"}}});
  if (outcome.status != 0) throw std::runtime_error(outcome.err);
  std::set<std::string> found;
  for (const std::string_view line : split(outcome.out, "\n")) {
    const auto words = split(line, " []");
    if (contains(line, marker) && !contains(line, " UND ") && column < words.size()) found.emplace(words[column]);
  }
  return found;
}

TEST(ShimFile, ExportsOnlyItsHooks) {
  std::set<std::string> exported = elf_column("--dyn-syms", " GLOBAL ", 7);
  exported.merge(elf_column("--dyn-syms", " WEAK ", 7));
  EXPECT_THAT(exported, ElementsAre("__asan_default_options", "__gmon_start__", "dlopen", "ioctl"));
}

TEST(ShimFile, NeedsOnlyLibc) {
  std::set<std::string> needed = elf_column("--dynamic", "(NEEDED)", 4);
  std::erase_if(needed, [](const std::string& name) {
    // The loader is part of libc. A sanitizer brings its own run time, and UBSan that of C++.
    return name.starts_with("ld-linux") || (kSanitized && (contains(name, "san.so") || name.starts_with("libstdc++")));
  });
  EXPECT_THAT(needed, ElementsAre("libc.so.6"));
}

// The task prolog has it loaded into any image, and a version that is missing there is fatal.
TEST(ShimFile, LoadsIntoGlibc217) {
  const std::set<std::string> versions = elf_column("--version-info", "Name: GLIBC_", 2);
  EXPECT_FALSE(versions.empty());
  for (const std::string& version : versions) {
    EXPECT_LE(strverscmp(version.c_str(), "GLIBC_2.17"), 0) << version;
  }
}

}  // namespace
}  // namespace rdmacg::test
