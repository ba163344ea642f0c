// What scripts rely on: exit statuses, and where results and complaints go.
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <filesystem>

#include "base/files.h"
#include "base/unix_socket.h"
#include "tests/support/product.h"

namespace rdmacg::test {
namespace {

using testing::HasSubstr;
using Words = std::vector<std::string>;

TEST(Cli, WrongUsageIsTwoAndSaysWhatIsWrong) {
  const Daemon absent("{}");
  for (const auto& [words, complaint] : std::vector<std::pair<Words, std::string>>{
           {{"--bogus"}, "rdmactl --help"},
           {{"report", "--by", "colour"}, "--by"},
           {{"history", "--since", "lately"}, "neither a span"},
           {{"why", "-w", "a", "--from", "b"}, "excludes"},
           {{"label", "--job", "1", "gpus=many"}, "gpus"},
           {{"top", "--delay", "nan"}, "--delay"},
           {{"report", "--csv", "--top", "0x10"}, "not a whole number"},
           {{"export", "--only", "finished,event"}, R"(did you mean "events"?)"},
           {{"history", "--cluster", "a"}, "--cluster needs -w or --from"},
           {{"stauts"}, R"(did you mean "status"?)"},
           {{"status", "--bogus"}, "rdmactl status --help"},
           {{"status", "/a", "--job", "1"}, "excludes"},
           {{"set", "qp=1"}, "name a cgroup first"},
           {{"set", "/a"}, "KEY=VALUE"},
           {{"set", "/a", "qp=-1"}, "negative"},
           {{"set", "/a", "mr_men=1G"}, R"(did you mean "mr_mem"?)"},
           {{"unset", "/a", "qps"}, R"(did you mean "qp"?)"},
       }) {
    const Outcome outcome = absent.ctl(words);
    EXPECT_EQ(outcome.status, 2) << complaint;
    EXPECT_THAT(outcome.err, HasSubstr(complaint));
    EXPECT_EQ(outcome.out, "");
  }
}

TEST(Cli, WithoutADaemonItSaysHowToStartOne) {
  const Daemon absent("{}");
  for (const char* command : {"status", "ps", "top", "reload", "why", "events", "history", "audit", "suggest",
                              "metrics", "report", "export", "devices"}) {
    const Outcome outcome = absent.ctl({command});
    EXPECT_EQ(outcome.status, 1) << command;
    EXPECT_THAT(outcome.err, HasSubstr("systemctl start rdmacgd")) << command;
    EXPECT_THAT(absent.ctl({command, "--help"}).out, HasSubstr("Examples:\n  rdmactl")) << command;
  }
  EXPECT_THAT(absent.ctl({"metrics"}).out, HasSubstr("\nrdmacg_up 0\n"));
}

TEST(Cli, CheckNeedsNoDaemonAndNamesThePlace) {
  const Daemon absent(R"({"rules": [{"cgroup": "/a", "limits": {"mr_mem": "64 GiB"}}]})");
  EXPECT_EQ(absent.json({"check", absent.policy_path()})["policy"]["rules"][0]["limits"]["mr_mem"], "64G");
  absent.write_policy("{\n  \"rule\": []}");
  const Outcome outcome = absent.ctl({"check", absent.policy_path()});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, testing::StartsWith(absent.policy_path() + ":2:3: unknown key"));
  EXPECT_EQ(absent.ctl({"check", absent.policy_path() + ".missing"}).status, 1);
}

TEST(Cli, WithoutACommandTheOptionsAreThoseOfTop) {
  Daemon daemon("{}");
  daemon.start();
  const Outcome outcome = daemon.ctl({"/", "--user", "root", "--delay", "1"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("TIGHTEST"));
  EXPECT_THAT(daemon.ctl({"--job", "999"}).err, HasSubstr("job 999"));
  EXPECT_THAT(daemon.ctl({"--help"}).out, HasSubstr("Subcommands:\n  top "));
  EXPECT_THAT(daemon.ctl({"--help", "ps"}).out, HasSubstr("Usage: rdmactl ps"));
}

TEST(Cli, AJobThatWasTakenForACgroupGetsAHint) {
  Daemon daemon("{}");
  daemon.start();
  for (const Words& words : {Words{"status", "17"}, {"set", "17", "qp=1"}})
    EXPECT_THAT(daemon.ctl(words).err, HasSubstr("for a job, write --job 17"));
}

TEST(Cli, UnsetSaysWhatItRemoved) {
  Daemon daemon("{}");
  daemon.start();
  ASSERT_EQ(daemon.ctl({"set", "--save", "/a", "qp=1", "mr=2"}).status, 0);
  EXPECT_EQ(daemon.ctl({"unset", "/a", "QP"}).out, "Removed what set gave /a for qp.\n");
  EXPECT_EQ(daemon.ctl({"unset", "/a"}).out, "Removed what set gave /a.\n");
  EXPECT_EQ(daemon.ctl({"unset", "/a"}).out, "");
}

TEST(Cli, DoctorNamesThePolicyAndFitsTheRemedyToARulesProblem) {
  Daemon daemon(R"({"devices": [{"capacity": {"qp": 5}}],
    "rules": [{"cgroup": "/", "device": "absent*", "limits": {"qp": 9}}]})");
  EXPECT_THAT(daemon.ctl({"doctor"}).out, HasSubstr("/etc/rdmacg/policy.json"));
  daemon.start();
  EXPECT_THAT(daemon.ctl({"doctor"}).out,
              testing::AllOf(HasSubstr("1 rule in 2 files, from " + daemon.policy_path()),
                             HasSubstr("above the capacity of 5"), HasSubstr("the names in rdma link")));
}

TEST(Cli, ALabelWaitsWhileTheDaemonHasNoRoomForItsConnection) {
  Daemon daemon("{}");
  daemon.start();
  std::vector<Fd> idle;
  while (idle.size() < 200) idle.push_back(connect_unix(daemon.runtime_dir() + "/control.sock", SOCK_STREAM).value());
  ASSERT_THAT(daemon.ctl({"ps"}).err, HasSubstr("the most that it takes"));
  Subprocess label({.argv = {product_path("bin/rdmactl"), "label", "--job", "7", "account=a"}, .env = daemon.env()});
  // It sleeps only between its tries.
  const std::string sleeping = std::to_string(SYS_clock_nanosleep) + " ";
  ASSERT_TRUE(
      eventually([&] { return read_value(fmt::format("/proc/{}/syscall", label.pid())).starts_with(sleeping); }));
  idle.clear();
  EXPECT_EQ(label.wait(), 0);
  EXPECT_EQ(label.err(), "");
}

TEST(Cli, TheHealthCheckPrintsProblemsAndDrainsForAllButABadPolicy) {
  Daemon daemon("{}");
  daemon.start();
  // The script finds rdmactl from its own place. Shell functions stand in for Slurm and the log.
  const TempDir prefix;
  const std::string script = prefix.path("share/rdmacg/slurm/health-check");
  write_file(script, "sinfo() { echo none; }; scontrol() { echo \"$*\"; }; logger() { cat >/dev/null; }\n" +
                         read_file(SOURCE_DIR "/contrib/slurm/health-check").value());
  std::filesystem::create_directory_symlink(product_path("bin"), prefix.path("bin"));
  const auto check = [&] { return run({.argv = {"sh", script, "--drain"}, .env = daemon.env()}); };
  EXPECT_EQ(check().status, 0);

  daemon.write_policy(R"({"rule": []})");
  const Outcome bad_policy = check();
  EXPECT_EQ(bad_policy.status, 1);
  EXPECT_THAT(bad_policy.out, testing::AllOf(testing::StartsWith("rdmacg: " + daemon.policy_path()),
                                             HasSubstr(R"(unknown key "rule")"), testing::Not(HasSubstr("DRAIN"))));
  daemon.stop();
  EXPECT_THAT(check().out, HasSubstr("State=DRAIN Reason=rdmacg: rdmacgd is not running"));
}

TEST(Cli, RunFailsAsEnvDoes) {
  const Daemon absent("{}");
  EXPECT_EQ(absent.ctl({"run"}).status, 125);
  EXPECT_EQ(absent.ctl({"run", "--bogus", "true"}).status, 125);
  EXPECT_EQ(absent.ctl({"run", "--limit", "qp=lots", "true"}).status, 125);
  EXPECT_EQ(absent.ctl({"run", "--limit", "qp=1", "true"}).status, 125);
  EXPECT_EQ(absent.ctl({"run", "/dev/null"}).status, 126);
  EXPECT_EQ(absent.ctl({"run", "no-such-program"}).status, 127);
}

TEST(Cli, RunStartsACommandAlikeWithAndWithoutAReport) {
  Daemon daemon("{}");
  daemon.start();
  const TempDir folder;
  folder.write("script", "exit $1\n");
  std::filesystem::permissions(folder.path("script"), std::filesystem::perms::owner_all);
  for (const char* option : {"--", "--report"}) {
    EXPECT_EQ(daemon.ctl({"run", option, folder.path("script"), "7"}).status, 7) << option;
    EXPECT_EQ(daemon.ctl({"run", option, "/dev/null"}).status, 126) << option;
    EXPECT_EQ(daemon.ctl({"run", option, "no-such-program"}).status, 127) << option;
  }
}

TEST(Cli, RunLeavesArgumentsStatusAndOutputAlone) {
  Daemon daemon("{}");
  daemon.start();
  for (Words words : {Words{"run"}, Words{"run", "--"}, Words{"run", "--limit", "qp=1", "--report"}}) {
    words.insert(words.end(), {"sh", "-c", "printf '%s|' \"$@\"; exit 7", "-", "[a,b]", "", "status", "--json", "--"});
    const Outcome outcome = daemon.ctl(words);
    EXPECT_EQ(outcome.status, 7) << outcome.err;
    EXPECT_EQ(outcome.out, "[a,b]||status|--json|--|");
  }
  EXPECT_EQ(daemon.ctl({"run", "--report", "sh", "-c", "kill $PPID; exec sleep 600"}).status, 128 + SIGTERM);
}

}  // namespace
}  // namespace rdmacg::test
