// A script that asks for JSON gets one JSON document, also when the command fails.
#include <gmock/gmock.h>

#include "base/text.h"
#include "tests/support/product.h"

namespace rdmacg::test {
namespace {

using testing::HasSubstr;
using Words = std::vector<std::string>;

void expect_error(const Daemon& daemon, Words words, int status, const std::string& cause) {
  words.emplace_back("--json");
  SCOPED_TRACE(join(words, " "));
  const Outcome outcome = daemon.ctl(words);
  EXPECT_EQ(outcome.status, status);
  EXPECT_THAT(outcome.err, HasSubstr(cause));
  Json printed = Json::parse(outcome.out, nullptr, false);
  ASSERT_TRUE(printed.is_object()) << outcome.out;
  EXPECT_EQ(printed["ok"], false);
  EXPECT_THAT(text_field(printed, "error"), HasSubstr(cause));
}

TEST(JsonErrors, WithoutADaemon) {
  const Daemon absent("{}");
  for (const char* command : {"status", "ps", "top", "reload", "why", "events", "history", "audit", "suggest",
                              "metrics", "report", "devices"})
    expect_error(absent, {command}, 1, "rdmacgd is not running");
  for (const Words& words : {Words{"set", "/a", "qp=1"},
                             {"unset", "/a"},
                             {"events", "--follow"},
                             {"metrics", "--output", absent.state_dir() + "/metrics"}})
    expect_error(absent, words, 1, "rdmacgd is not running");
}

TEST(JsonErrors, ForAJobThatDoesNotExist) {
  Daemon daemon("{}");
  daemon.start();
  for (const char* command : {"status", "ps", "top", "why", "history", "metrics", "unset"})
    expect_error(daemon, {command, "--job", "999"}, 1, "job 999");
  EXPECT_EQ(daemon.json({"history", "--job", "999"}).at("history"), Json::array());
}

TEST(JsonErrors, ForWrongUsage) {
  const Daemon absent("{}");
  expect_error(absent, {"--bogus"}, 2, "rdmactl --help");
  expect_error(absent, {"stauts"}, 2, "unknown command");
  expect_error(absent, {"--wide", "status"}, 2, "before its options");
  expect_error(absent, {"history", "--last", "-1"}, 2, "--last");
  expect_error(absent, {"set", "/a", "qp=-1"}, 2, "negative");
  expect_error(absent, {"check", "/no/such/file"}, 1, "/no/such/file");
}

TEST(JsonErrors, RunLeavesStdoutToItsCommand) {
  const Outcome outcome = Daemon("{}").ctl({"run", "--json", "--limit", "qp=lots", "true"});
  EXPECT_EQ(outcome.status, 125);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(text_field(Json::parse(outcome.err), "error"), HasSubstr("lots"));
}

}  // namespace
}  // namespace rdmacg::test
