// Three daemons stand in for nodes: behind the real clush, and as exports.
#include <gmock/gmock.h>

#include "base/files.h"
#include "base/text.h"
#include "tests/support/history_files.h"
#include "tests/support/product.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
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

  // Each job's cluster, id and number of nodes.
  std::multiset<std::string> jobs_in(const std::string& source) const {
    std::multiset<std::string> jobs;
    for (const Json& row : rows("--by job --from " + source))
      jobs.insert(fmt::format("{}/{} on {}", text_field(row, "cluster"), text_field(row, "key"), row["nodes"].dump()));
    return jobs;
  }

  Json answer(const std::string& command) const { return Json::parse(succeed("rdmactl " + command + " --json")); }

  // Passes a node's export through jq.
  void edit(const std::string& file, const std::string& program) const {
    succeed(fmt::format("jq -c '{1}' {0} >edited && mv edited {0}", file, program));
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

TEST_F(Fleet, AListSaysThatItIsCutAlsoIfTheRecordsThatWereSentAreOfOneJob) {
  nodes_.at(1).stop();
  const std::string file = nodes_.at(1).state_dir() + "/history.db";
  succeed(fmt::format("rm {}*", file));
  // Job 3 was requeued.
  write_version1_history(file, 3, [](std::int64_t number) {
    model::Finished record = finished_job(number == 1 ? 1 : 3);
    record.id = number;
    return record;
  });
  nodes_.at(1).start();
  EXPECT_EQ(answer("history --last 1 -w n1")["truncated"], true);
  EXPECT_EQ(answer("history --last 3 -w n1")["truncated"], false);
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

TEST_F(Fleet, EachNodeThatGivesNoAnswerIsNamedWhateverClushSays) {
  for (const int number : {2, 3}) nodes_.at(number).signal(SIGSTOP);
  // n4 ends well and says nothing, as behind a forced command.
  succeed(R"(sed -i '1a [ "${*: -2:1}" != n4 ] || exit 0' ssh)");
  succeed(R"(printf 'maxrc: yes\nverbosity: 0\n' >>clustershell/clush.conf)");
  const Outcome outcome = sh("rdmactl report --json -w 'n[1-4]' --timeout 4");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(Json::parse(outcome.out)["missing"], R"([{"source": "n2", "problem": "no answer in 4 s"},
    {"source": "n3", "problem": "no answer in 4 s"}, {"source": "n4", "problem": "it gave no answer"}])"_json);
  EXPECT_THAT(sh("rdmactl report -w 'n[3-'").err, HasSubstr("no node was asked"));
}

TEST_F(Fleet, AChangeNamesTheNodesThatItMadeAndMissedAndTheirLogsNameWhoAsked) {
  nodes_.at(3).signal(SIGSTOP);
  succeed(R"(sed -i '1a echo Welcome; [ "${*: -2:1}" != n5 ] || { echo "ssh: no route" >&2; exit 255; }' ssh)");
  const Outcome set = sh("SUDO_USER=alice rdmactl set -w 'n[1-5]' --timeout=4 --save '/a b/$(touch ran)*' qp=5");
  EXPECT_EQ(set.status, 1);
  EXPECT_THAT(set.out, HasSubstr("Done on n[1-2]\nFailed on n4\nBegun, but not seen to end, on n3\nNot reached: n5\n"));
  EXPECT_THAT(set.err, HasSubstr("n5: ssh: no route"));
  EXPECT_FALSE(file_exists(folder_.path("ran")));
  const std::string login = read_value("/proc/self/loginuid");
  EXPECT_THAT(nodes_.at(1).log(), testing::ContainsRegex(fmt::format(
                                      "process [0-9]+ of {}@.* set /a b/",
                                      login == "0" || login == "4294967295" || login.empty() ? "alice" : ".+")));

  EXPECT_THAT(succeed("rdmactl disable -w 'n[1-2]'"),
              AllOf(testing::StartsWith("== n[1-2] (2 nodes)\nLimits are disabled"), Not(HasSubstr("Welcome"))));
  EXPECT_THAT(nodes_.at(2).log(), HasSubstr("disabled the limits"));
  EXPECT_THAT(succeed("rdmactl status -w 'n[1-2]'"), HasSubstr("(2 nodes)\nLimits are disabled"));
  const Json enabled = answer("enable -w 'n[1-2]'");
  EXPECT_EQ(enabled["done"], (Json{"n1", "n2"}));
  EXPECT_EQ(enabled["answers"].at(0)["nodes"], enabled["done"]);
  EXPECT_EQ(enabled["answers"].at(0)["answer"]["changed"], true);
}

TEST_F(Fleet, TheNodesAreNotToldToAskEachOtherHoweverTheOptionIsTyped) {
  const std::string plain = succeed("rdmactl status --all --nodes 'n[1-2]'");
  for (const char* options : {"-aw 'n[1-2]'", "-a '-wn[1-2]' --timeout=30"})
    EXPECT_EQ(succeed(std::string("rdmactl status ") + options), plain);
  EXPECT_THAT(sh("rdmactl status --device -w0 -w n1").out, HasSubstr("no device matches -w0"));
}

TEST_F(Fleet, ANodeWhosePolicyHasDriftedStandsOut) {
  nodes_.at(2).write_policy(R"({"rules": [{"cgroup": "@slurm-job", "limits": {"qp": 1}}]})");
  EXPECT_THAT(succeed("rdmactl reload --dry-run -w 'n[1-3]'"),
              testing::ContainsRegex("== n2 .1 node.\n\\+ .*slurm-job"));
  EXPECT_THAT(succeed("rdmactl reload -w 'n[1-3]'"),
              HasSubstr("== n2 (1 node)\nReloaded: 1 rule. The policy has changed."));
  EXPECT_THAT(nodes_.at(2).log(), HasSubstr("reloaded the policy: 1 rule\n"));
  const std::string drifted = call(nodes_.at(2).runtime_dir(), "Describe")["parameters"]["policy_fingerprint"];
  EXPECT_THAT(sh("rdmactl doctor -w 'n[1-3]'").out,
              AllOf(HasSubstr("== n[1,3] (2 nodes)"), Not(HasSubstr("matches no cgroup")),
                    HasSubstr("== n2 (1 node)\nok      in-force the policy with the fingerprint " + drifted)));
  for (const char* command : {"metrics", "export"}) {
    EXPECT_THAT(nodes_.at(2).ctl({command}).out, HasSubstr(drifted));
    EXPECT_THAT(nodes_.at(1).ctl({command}).out, Not(HasSubstr(drifted)));
  }
}

TEST_F(Fleet, ACandidateIsTriedOnOneNodeOrOnTheHistoryOfAllAndChangesNothing) {
  export_all();
  folder_.write("new.json",
                "\xef\xbb\xbf// small\r\n"
                R"({"rules": [{"cgroup": "@slurm-job", "limits": {"qp": 1}}]})");
  for (const char* source : {"--from n1.jsonl n2.jsonl n3.jsonl", "-w 'n[1-3]'"})
    EXPECT_THAT(succeed(std::string("rdmactl reload --dry-run new.json ") + source),
                HasSubstr("4 of 4 recent jobs would have been refused"));
  EXPECT_THAT(nodes_.at(1).ctl({"reload", "--dry-run", folder_.path("new.json")}).out,
              AllOf(HasSubstr("as " + nodes_.at(1).policy_path()), HasSubstr("2 of 2 recent jobs")));
  EXPECT_EQ(nodes_.at(1).json({"reload"})["changed"], false);
  folder_.write("50-bad.json", "{\n  rule");
  EXPECT_THAT(nodes_.at(1).ctl({"reload", "--dry-run", folder_.path("50-bad.json")}).err,
              HasSubstr(folder_.path("50-bad.json") + ":2:3: "));
}

TEST_F(Fleet, AMonthsReportGoesByUserAndAccountWithHoursByResource) {
  export_all();
  edit(
      "n3.jsonl",
      R"(if .type != "finished" then . else .labels = {user: "ann", account: (if .job == "4" then "b,c" else "a" end)} |
    .started = "2026-0\(.job)-10T00:00:00.000Z" | .ended = "2026-0\(.job)-11T00:00:00.000Z" end)");
  EXPECT_EQ(rows("--since 2026-02 --until 2026-04 --from n3.jsonl").at(0)["jobs"], 2);
  EXPECT_EQ(rows("--account a --from n3.jsonl").at(0)["jobs"], 3);
  const Json pairs = rows("--by User,account --from n3.jsonl");
  ASSERT_EQ(pairs.size(), 2);
  for (const Json& row : pairs) EXPECT_EQ(row["jobs"], row["account"] == "b,c" ? 1 : 3) << row;
  const std::string csv = succeed("rdmactl report --by user,account --account a --csv --from n3.jsonl");
  const std::vector<std::string_view> lines = split(csv, "\n");
  EXPECT_THAT(std::string(lines.at(0)), AllOf(testing::StartsWith("key,user,account,jobs,"), HasSubstr(",hours_qp,")));
  EXPECT_THAT(
      std::string(lines.at(1)),
      HasSubstr(fmt::format(",{:.4f},", rows("--account a --from n3.jsonl").at(0)["hours"]["qp"].get<double>())));
  EXPECT_THAT(sh("rdmactl report --since 2026-12 --until 2026-12 --from n3.jsonl").err, HasSubstr("--until 2027-01"));
}

TEST_F(Fleet, NodesThatShareANameLoseNothing) {
  succeed("mkdir feed; for n in n3 n2 n1 n2; do RDMACG_RUNTIME_DIR=$n rdmactl export --node twin --to feed; done");
  EXPECT_THAT(jobs_in("feed"), ElementsAre("/1 on 3", "/2 on 3", "/3 on 2", "/4 on 1"));
  EXPECT_EQ(answer("events --from feed")["events"].size(), 3);
  EXPECT_EQ(answer("devices --from feed")["nodes"], (Json{"twin", "twin", "twin"}));
}

TEST_F(Fleet, ARenamedNodeCountsOnceUnderItsNewName) {
  succeed(
      "mkdir feed; export RDMACG_RUNTIME_DIR=n1; rdmactl export --node first --to feed; touch -d -1hour feed/*;"
      "rdmactl export --node second --to feed");
  EXPECT_THAT(jobs_in("feed"), ElementsAre("/1 on 1", "/2 on 1"));
  const Json events = answer("events --from feed");
  EXPECT_EQ(events["nodes"], Json{"second"});
  ASSERT_EQ(events["events"].size(), 1);
  EXPECT_EQ(events["events"][0]["host"], "second");
}

TEST_F(Fleet, TheRecordsThatAnImageGaveToEachNodeCountOnce) {
  export_all();
  for (const int number : {1, 2, 3}) nodes_.at(number).stop();
  for (const int number : {2, 3})
    succeed(fmt::format("cp {}/history.db {}", nodes_.at(1).state_dir(), nodes_.at(number).state_dir()));
  std::set<std::string> origins;
  for (auto& [number, node] : nodes_) {
    node.start();
    std::string origin;
    const auto has_origin = [&, &node = node] {
      origin = text_field(call(node.runtime_dir(), "ListHistory").at("parameters"), "origin");
      return !origin.empty();
    };
    EXPECT_TRUE(eventually(has_origin));
    origins.insert(origin);
  }
  EXPECT_EQ(origins.size(), 3);
  export_all();
  EXPECT_THAT(jobs_in("."), ElementsAre("/1 on 1", "/2 on 1"));
  EXPECT_EQ(answer("devices --from .")["nodes"], (Json{"n1", "n2", "n3"}));
}

TEST_F(Fleet, ANodeThatLostItsHistoryAtBootIsStillOneNode) {
  export_all();
  edit("n1.jsonl", R"(.host = "n2" | if .type == "node" then .time = "2020-01-01T00:00:00.000Z" else . end)");
  EXPECT_EQ(answer("devices --from .")["nodes"], (Json{"n2", "n3"}));
  EXPECT_EQ(rows("--by account --from .").at(0)["nodes"], 2);
}

TEST_F(Fleet, JobsOfTwoClustersStayApartAndANodeWithoutTheLabelJoinsOne) {
  export_all();
  edit("n1.jsonl", R"(if .job then .cluster = "alpha" else . end)");
  edit("n2.jsonl", R"(if .job then .cluster = "beta" else . end)");
  EXPECT_THAT(jobs_in("n1.jsonl n2.jsonl"),
              ElementsAre("alpha/1 on 1", "alpha/2 on 1", "beta/1 on 1", "beta/2 on 1", "beta/3 on 1"));
  EXPECT_THAT(jobs_in("n2.jsonl n3.jsonl"), ElementsAre("/4 on 1", "beta/1 on 2", "beta/2 on 2", "beta/3 on 2"));
  EXPECT_THAT(succeed("rdmactl history --from n1.jsonl n2.jsonl"), AllOf(HasSubstr("alpha/1 "), HasSubstr("beta/1 ")));
  EXPECT_THAT(sh("rdmactl why --job 1 --from .").err, HasSubstr("a job 1 in each of alpha, beta"));
  EXPECT_EQ(answer("why --job 1 --cluster alpha --from n1.jsonl n2.jsonl")["failed_on"], Json{"n1"});
  EXPECT_THAT(sh("rdmactl report --cluster Beta --from .").err, HasSubstr("with the label cluster=Beta"));
  EXPECT_EQ(sh("rdmactl report --cluster beta --from .").err, "");
}

TEST_F(Fleet, AnIdThatComesRoundAgainIsAnotherJobAndARequeueIsNot) {
  export_all();
  const auto set_back = [&](const char* file, int days) {
    const std::string then = format_time(wall_time() - std::chrono::days(days));
    edit(file, fmt::format(R"(if .job == "1" then (.started, .ended, .time, .last_time) = "{}" else . end)", then));
  };
  set_back("n1.jsonl", 2);
  set_back("n2.jsonl", 40);
  edit("n2.jsonl", R"(if .job == "2" then .uid = 77 else . end)");
  EXPECT_THAT(jobs_in("."), ElementsAre("/1 on 1", "/1 on 2", "/2 on 1", "/2 on 2", "/3 on 2", "/4 on 1"));
  EXPECT_EQ(answer("why --job 1 --from .")["failed_on"], (Json{"n1", "n3"}));
}

TEST_F(Fleet, FilesThatWereSavedAndJoinedInAnyUsualWayAreReadWhole) {
  export_all();
  const Json whole = rows("--by job --from .");
  for (const char* joined : {R"(for f in n?.jsonl; do printf '\357\273\277'; cat $f; done)",
                             R"(for f in n?.jsonl; do printf '\357\273\277# saved\r\n'; cat $f; done)",
                             R"(for f in n?.jsonl; do printf '\357\273\277'; head -c -1 $f; done)",
                             R"(cat n?.jsonl; printf '\032')", "tail -n +1 n?.jsonl", "grep '' n?.jsonl"}) {
    succeed(fmt::format("({}) >joined", joined));
    EXPECT_EQ(rows("--by job --from joined"), whole) << joined;
  }
  const Outcome cut = sh("(head -c -9 n1.jsonl; cat n3.jsonl) | rdmactl report --by node --json --from -");
  EXPECT_THAT(cut.err, HasSubstr("line 5 is damaged"));
  EXPECT_EQ(Json::parse(cut.out)["nodes"], (Json{"n1", "n3"}));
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
  EXPECT_THAT(sh("sed 2s/finished/Finished/ n3.jsonl | rdmactl report --from -").err,
              HasSubstr(R"(line 2 is damaged (its type "Finished" is unknown))"));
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
