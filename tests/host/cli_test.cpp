// What scripts rely on: exit statuses, and where results and complaints go.
#include <gmock/gmock.h>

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

TEST(Cli, RunFailsAsEnvDoes) {
  const Daemon absent("{}");
  EXPECT_EQ(absent.ctl({"run"}).status, 125);
  EXPECT_EQ(absent.ctl({"run", "--bogus", "true"}).status, 125);
  EXPECT_EQ(absent.ctl({"run", "--limit", "qp=lots", "true"}).status, 125);
  EXPECT_EQ(absent.ctl({"run", "--limit", "qp=1", "true"}).status, 125);
  EXPECT_EQ(absent.ctl({"run", "/dev/null"}).status, 126);
  EXPECT_EQ(absent.ctl({"run", "no-such-program"}).status, 127);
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
