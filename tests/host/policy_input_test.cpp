// What rdmactl says of policies and limits as people type them.
#include <gmock/gmock.h>

#include <filesystem>

#include "tests/support/product.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

// The rule is on line 2.
std::string with_rule(const std::string& members) { return "{\"rules\": [\n{" + members + "}]}"; }

void expect_warning(const std::string& members, const std::string& warning) {
  const Daemon absent(with_rule(members));
  const auto names_it = AllOf(StartsWith(absent.policy_path() + ":2: "), HasSubstr(warning));
  const Outcome outcome = absent.ctl({"check", absent.policy_path()});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, absent.policy_path() + ": ok, 1 rule\n");
  EXPECT_THAT(outcome.err, names_it);
  EXPECT_THAT(absent.json({"check", absent.policy_path()}).at("warnings").at(0).get<std::string>(), names_it);
}

Json saved_rules(const Daemon& daemon) { return daemon.json({"check", daemon.policy_path()}).at("policy").at("rules"); }

TEST(PolicyInput, CheckWarnsOfWildcardsThatAreLiteral) {
  for (const std::string cgroup : {"/job_[0-9]*", "/job_?", "/{a,b}"})
    expect_warning(R"("limits": {"qp": 1}, "cgroup": ")" + cgroup + '"', cgroup + "\" is literal");
}

TEST(PolicyInput, CheckWarnsOfUnlikelyAmounts) {
  expect_warning(R"("cgroup": "/a", "limits": {"mr_mem": 64})", "only 64 bytes");
  expect_warning(R"("cgroup": "/a", "limits": {"mr": 200}, "backstop": {"hca_object": 100})", "below the limit mr=200");
}

TEST(PolicyInput, CheckTakesUnsafeBackstopsAndSaysThatItDoesNothing) {
  const Daemon absent(R"({"unsafe_backstops": true, "rules": [{"cgroup": "/a", "backstop": {"hca_object": 9}}]})");
  const Json reply = absent.json({"check", absent.policy_path()});
  EXPECT_EQ(
      reply.at("warnings"),
      Json::array(
          {absent.policy_path() +
           R"(: "unsafe_backstops" does nothing; remove it, and reboot if an earlier release ran with it since boot)"}));
  EXPECT_EQ(reply.at("policy").at("unsafe_backstops"), true);
}

TEST(PolicyInput, CheckTakesAnEmptiedOrMaskedDropIn) {
  const Daemon absent(with_rule(R"("cgroup": "/a", "limits": {"qp": 1})"));
  const auto folder = std::filesystem::path(absent.policy_path()).replace_filename("policy.d");
  write_file((folder / "empty.json").string(), "");
  write_file((folder / "comments.json").string(), "// {}\n");
  std::filesystem::create_symlink("/dev/null", folder / "masked.json");
  EXPECT_EQ(saved_rules(absent).size(), 1);
}

TEST(PolicyInput, KeysOfOciLeadToOurs) {
  const Daemon absent(with_rule(R"("cgroup": "/a", "limits": {"hcaHandles": 1})"));
  EXPECT_THAT(absent.ctl({"check", absent.policy_path()}).err, HasSubstr(R"(did you mean "hca_handle"?)"));
  EXPECT_THAT(absent.ctl({"set", "/a", "hcaObjects=1"}).err, HasSubstr(R"(did you mean "hca_object"?)"));
}

TEST(PolicyInput, SetAndUnsetTakeTheDeviceAsRdmaMaxDoes) {
  Daemon daemon("{}");
  daemon.start();
  EXPECT_EQ(daemon.ctl({"set", "--save", "/a", "rxe0", "hca_handle=2"}).status, 0);
  EXPECT_EQ(daemon.ctl({"set", "--save", "/a", "rxe1 hca_handle=3 hca_object=max"}).status, 0);
  EXPECT_EQ(saved_rules(daemon), Json::parse(R"([{"cgroup": "/a", "device": "rxe0", "limits": {"hca_handle": 2}},
      {"cgroup": "/a", "device": "rxe1", "limits": {"hca_handle": 3, "hca_object": "max"}}])"));
  EXPECT_EQ(daemon.ctl({"unset", "/a", "rxe1"}).status, 0);
  EXPECT_EQ(saved_rules(daemon), Json::parse(R"([{"cgroup": "/a", "device": "rxe0", "limits": {"hca_handle": 2}}])"));
}

TEST(PolicyInput, SetRefusesTwoDevices) {
  const Daemon absent("{}");
  const Outcome lines = absent.ctl({"set", "/a", "rxe0", "hca_handle=2", "rxe1", "hca_handle=3"});
  EXPECT_EQ(lines.status, 2);
  EXPECT_THAT(lines.err, HasSubstr("one command for each device"));
  const Outcome flag = absent.ctl({"set", "/a", "--device", "rxe1", "rxe0", "hca_handle=2"});
  EXPECT_EQ(flag.status, 2);
  EXPECT_THAT(flag.err, HasSubstr("both rxe0 and --device rxe1"));
}

TEST(PolicyInput, SetWarnsAsCheckDoes) {
  Daemon daemon(with_rule(R"("cgroup": "@slurm-job", "backstop": {"hca_object": 100})"));
  daemon.start();
  const auto complaints = [&](const std::vector<std::string>& words) {
    const Outcome outcome = daemon.ctl(words);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.err;
  };
  EXPECT_THAT(complaints({"set", "/", "mr_mem=64"}), HasSubstr("only 64 bytes"));
  EXPECT_THAT(complaints({"set", "--save", "/job_?", "qp=1"}), HasSubstr("is literal"));
  EXPECT_THAT(complaints({"set", "--save", "@slurm-job", "qp=200"}),
              HasSubstr("hca_object=100 at " + daemon.policy_path() + ":2"));
  EXPECT_EQ(complaints({"set", "--save", "@slurm-job", "qp=50"}), "");
}

}  // namespace
}  // namespace rdmacg::test
