// Three daemons stand in for nodes: behind the real clush, and as exports.
#include <gmock/gmock.h>

#include "base/files.h"
#include "base/text.h"
#include "tests/support/history_files.h"
#include "tests/support/product.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Fleet : public testing::Test {
 protected:
  // Node n has jobs 1 to n + 1. Job 1 was refused on each, and on n2 first.
  Fleet() {
    for (int number = 1; number <= 3; ++number) {
      Daemon& node = nodes_.try_emplace(number, "{}").first->second;
      const std::string file = node.state_dir() + "/history.db";
      write_version1_history(
          file, number + 1, [](std::int64_t job) { return finished_job(job); }, 1);
      if (number == 2) {
        SqlSession{file}(fmt::format("UPDATE events SET record = json_set(record, '$.time', '{}')",
                                     format_time(refusal_in_job(1).time - std::chrono::seconds(5))));
      }
      node.start();
      succeed(fmt::format("ln -s {} n{}", node.runtime_dir(), number));
    }
    // Its last two arguments are the node and the command.
    folder_.write("ssh", fmt::format("#!/bin/bash\nRDMACG_RUNTIME_DIR={}/${{*: -2:1}} exec sh -c \"${{*: -1}}\"\n",
                                     folder_.path()));
    folder_.write("clustershell/clush.conf", fmt::format("[Main]\nssh_path: bash {}\n", folder_.path("ssh")));
  }

  // With no daemon of its own, as on a login node.
  Outcome sh(const std::string& script) const {
    return run(
        {.argv = {"sh", "-c", fmt::format("cd {}; PATH={}:$PATH; {}", folder_.path(), product_path("bin"), script)},
         .env = {{"XDG_CONFIG_HOME", folder_.path()}, {"RDMACG_RUNTIME_DIR", folder_.path("none")}}});
  }

  std::string succeed(const std::string& script) const {
    const Outcome outcome = sh(script);
    EXPECT_EQ(outcome.status, 0) << script << outcome.err;
    return outcome.out;
  }

  Json rows(const std::string& arguments) const {
    return Json::parse(succeed("rdmactl report --json " + arguments)).at("rows");
  }

  void export_all() const {
    succeed("for n in n1 n2 n3; do RDMACG_RUNTIME_DIR=$n rdmactl export --node $n >$n.jsonl; done");
  }

  TempDir folder_;
  std::map<int, Daemon> nodes_;
};

TEST_F(Fleet, AJobOnManyNodesIsOneJob) {
  const Json jobs = rows("--by job -w 'n[1-3]'");
  ASSERT_EQ(jobs.size(), 4);
  for (const Json& job : jobs) EXPECT_EQ(job["nodes"], std::min(3, 5 - std::stoi(text_field(job, "key")))) << job;
  EXPECT_EQ(rows("--by account -w 'n[1-3]'").at(0)["jobs"], 4);
  EXPECT_EQ(rows("--by node -w 'n[1-3]'").size(), 3);
  EXPECT_THAT(succeed("rdmactl why --job 1 -w 'n[1-3]'"), HasSubstr("first on n2"));
  EXPECT_EQ(Json::parse(succeed("rdmactl devices --json -w 'n[1-3]'"))["nodes"].size(), 3);
}

TEST_F(Fleet, AHungNodeAndOneThatIsDownAreNamedAndTheRestAnswer) {
  nodes_.at(3).signal(SIGSTOP);
  for (const auto& [command, answer] :
       {std::pair{"why --job 1", "first on n2"}, {"report --by node", "\nn2 "}, {"suggest", "@slurm-job"}}) {
    const Outcome outcome = sh(fmt::format("rdmactl {} -w 'n[1-4]' --timeout 5", command));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.out, AllOf(HasSubstr(answer), Not(HasSubstr("n3"))));
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("n3: no answer in 5 s"), testing::ContainsRegex("n4: .*not running"),
                                   HasSubstr("rests on 2 nodes")));
  }
}

TEST_F(Fleet, ExportsGiveTheSameAnswerAndARecordReadTwiceCountsOnce) {
  export_all();
  const Json asked = rows("--by job -w 'n[1-3]'");
  EXPECT_EQ(rows("--by job --from ."), asked);
  EXPECT_EQ(rows("--by job --from . n2.jsonl n2.jsonl"), asked);
  succeed(R"((printf '\357\273\277'; sed 's/$/\r/' n*.jsonl) >saved.txt)");
  EXPECT_EQ(rows("--by job --from - <saved.txt"), asked);
  EXPECT_EQ(Json::parse(succeed("rdmactl events --json --from . n1.jsonl"))["events"].size(), 3);
}

TEST_F(Fleet, AFileThatIsCutShortIsNamedAndTheRestIsRead) {
  export_all();
  for (const char* cut : {"head -n 3", "head -c -9"}) {
    const Outcome outcome =
        sh(fmt::format("{} n3.jsonl >cut; rdmactl report --by node --json --from n1.jsonl cut absent", cut));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("cut: it is cut short at line"), HasSubstr("absent: No such file")));
    EXPECT_EQ(Json::parse(outcome.out)["rows"].size(), 2);
  }
}

TEST_F(Fleet, WhatCouldNotBeReadIsNeverAnAllClear) {
  export_all();
  for (const auto& [script, complaint] : {std::pair{"rdmactl why --job 99 --from .", "no record of job 99"},
                                          {"rdmactl report -w 'down[1-3]'", "down1,down2,down3: "},
                                          {"gzip n?.jsonl; rdmactl report --from .", "it is compressed"}}) {
    const Outcome outcome = sh(script);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr(complaint));
  }
}

TEST_F(Fleet, ALineOfNoKnownTypeIsNamed) {
  export_all();
  EXPECT_THAT(sh("sed 2s/finished/Finished/ n3.jsonl | rdmactl report --from -").err, HasSubstr("line 2 is damaged"));
}

TEST_F(Fleet, ACursorAndAFeedRepeatNoFinishedJob) {
  export_all();
  EXPECT_THAT(succeed("RDMACG_RUNTIME_DIR=n3 rdmactl export --after \"$(tail -n 1 n3.jsonl | jq -r .cursor)\""),
              Not(HasSubstr("\"finished\"")));
  const std::string feed = "RDMACG_RUNTIME_DIR=n3 rdmactl export --node n3 --to feed";
  EXPECT_EQ(sh(feed).status, 1);
  // The second run finds what a crash in the middle of a line would leave.
  succeed(fmt::format("mkdir feed && {0} && printf '{{\"type\":\"fin' >>$(echo feed/n3.2*) && {0}", feed));
  EXPECT_EQ(succeed("grep -c '\"finished\"' feed/n3.2*"), "4\n");
  EXPECT_EQ(rows("--by job --from feed"), rows("--by job -w n3"));
}

TEST_F(Fleet, TextInACellStaysText) {
  export_all();
  for (const auto& [name, cell] :
       {std::pair{"=1+1", "'=1+1"}, {"@a,\"b", R"("'@a,""b")"}, {"0012", "'0012"}, {"a\nb", R"(a\x0ab)"}}) {
    folder_.write("name", name);
    EXPECT_THAT(succeed("jq -c --rawfile name name 'if .labels then .labels.account = $name else . end' n1.jsonl |"
                        "rdmactl report --by account --csv --from -"),
                HasSubstr(fmt::format("\n{},2,1,", cell)));
  }
}

}  // namespace
}  // namespace rdmacg::test
