// Every build must open the files that releases 0.1.0 and 0.3.0 stored. The script "record" beside them made them, and
// recorded what that release's rdmactl said of them.
#include <sys/stat.h>

#include <filesystem>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "tests/support/history_files.h"
#include "tests/system/guest.h"
#include "tests/system/released_json.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::IsEmpty;

constexpr const char* kService = "/release/service";
constexpr const char* kJob = "/release/slurmstepd.scope/job_103";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

// After a restart the release failed to list them. They come last.
void drop_rules_made_by_set(const Json& recorded, Json& cgroups) {
  for (std::size_t i = 0; i < std::min(recorded.size(), cgroups.size()); ++i) {
    Json& rules = cgroups.at(i).at("rules");
    while (rules.size() > recorded.at(i).at("rules").size()) rules.erase(rules.size() - 1);
  }
}

// A node on which a release has stored its files.
class StoredFiles : public Guest {
 protected:
  StoredFiles(std::string folder, std::string day, const std::vector<std::string>& policy_files)
      : Guest("/release"), folder_(std::move(folder)), day_(std::move(day)) {
    const std::filesystem::path policy_folder = std::filesystem::path(daemon_.policy_path()).parent_path();
    for (const std::string& name : policy_files) write_file(policy_folder / name, fixture(name));
    write_file(daemon_.runtime_dir() + "/state.jsonl", make_cgroups_of(fixture("state.jsonl")));
  }

  // Asks what was asked of the release, and expects each field to have the same value.
  // `announced` matches the differences that CHANGELOG.md tells of.
  void expect_recorded_answers(const std::string& name, const std::string& announced = "^$") const {
    const std::string lines = replaced(fixture(name), "\"/tmp/release/policy.json\"", to_text(daemon_.policy_path()));
    ASSERT_THAT(lines, Not(IsEmpty()));
    for (const std::string_view line : split(lines, "\n")) {
      const Json recorded = Json::parse(line);
      Json answer = daemon_.json(recorded.at("command"), recorded.at("uid").get<uid_t>());
      if (answer.contains("cgroups")) drop_rules_made_by_set(recorded.at("answer").at("cgroups"), answer["cgroups"]);
      EXPECT_THAT(lost_from(recorded.at("answer"), answer), testing::Each(testing::ContainsRegex(announced)))
          << to_text(recorded.at("command"));
    }
  }

  void restart() {
    EXPECT_EQ(daemon_.stop(), 0);
    daemon_.start();
  }

  // The files were made under the shim's meter, and are opened under the one of this test.
  [[nodiscard]] std::string fixture(const std::string& name) const {
    std::string text = dated_yesterday(folder_ + name, day_);
    if (!has_kernel_meter()) return text;
    if (name == "policy.json" && !contains(text, R"("meter")")) text.insert(text.find('{') + 1, R"("meter": "shim",)");
    for (const char* key : {R"("meter": ")", R"("meter":")", R"(\"meter\": \")"})
      text = replaced(text, fmt::format("{}shim", key), fmt::format("{}kernel", key));
    return text;
  }

  const std::string folder_;
  const std::string day_;

 private:
  // The log holds only for one boot, and knows cgroups by inode. Returns it with the numbers of this boot.
  static std::string make_cgroups_of(const std::string& log) {
    std::vector<Json> records;
    std::map<std::uint64_t, Json> groups;  // as they were last written
    for (const std::string_view line : split(log, "\n")) {
      const Json& record = records.emplace_back(Json::parse(line));
      if (const auto id = record.value<std::uint64_t>("group", 0); id != 0 && record.at("run") == false)
        groups[id] = record;
    }
    // A parent is older than its children, so its number is lower.
    std::map<std::uint64_t, std::string> paths{{0, ""}};
    std::map<std::uint64_t, std::uint64_t> inodes;
    for (const auto& [id, group] : groups) {
      inodes[id] = id << 32;
      if (group.at("gone") == true) continue;
      paths[id] = cgroup(paths.at(group.at("parent")) + "/" + group.at("name").get<std::string>());
      struct stat status {};
      EXPECT_EQ(stat(cgroup_dir(paths[id]).c_str(), &status), 0);
      inodes[id] = status.st_ino;
    }
    std::string renumbered;
    for (Json& record : records) {
      if (record.contains("boot")) record["boot"] = read_value("/proc/sys/kernel/random/boot_id");
      for (const char* key : {"group", "cgroup_id", "parent", "in", "budget", "timeline"}) {
        if (const auto inode = inodes.find(record.value<std::uint64_t>(key, 0)); inode != inodes.end())
          record[key] = inode->second;
      }
      renumbered += to_text(record) + "\n";
    }
    return renumbered;
  }
};

// Release 0.1.0 has just been killed, and today's daemon started.
class ReleasedFiles : public StoredFiles {
 protected:
  ReleasedFiles()
      : StoredFiles(RELEASED_FILES "/", "2026-12-26",
                    {"policy.json", "policy.d/10-site.json", "policy.d/zz-rdmactl.json"}) {
    write_file(daemon_.state_dir() + "/history.db", fixture("history.db"));
    daemon_.start();
  }
};

// Release 0.3.0 has just been stopped.
class ReleasedFiles030 : public StoredFiles {
 protected:
  ReleasedFiles030()
      : StoredFiles(RELEASED_FILES "/0.3.0/", "2026-12-30", {"policy.json", "policy.d/zz-rdmactl.json"}) {
    copy_dated_yesterday(folder_ + "history.db", day_, daemon_.state_dir() + "/history.db");
  }
};

TEST_F(ReleasedFiles, EveryAnswerIsTheSameAlsoAfterTodaysDaemonHasRewrittenThem) {
  expect_recorded_answers("policy-answers.jsonl");
  for (int starts = 0; starts < 2; ++starts) {
    if (starts != 0) restart();
    // A backstop is a limit.
    expect_recorded_answers("state-answers.jsonl", "^/cgroups/1/devices/rxe0/hca_.*limit was null, and is (8|500)$");
    expect_recorded_answers("history-answers.jsonl");
    EXPECT_THAT(daemon_.log(), AllOf(Not(HasSubstr("damaged")), Not(HasSubstr("cannot"))));
  }
}

TEST_F(ReleasedFiles, ARunKeepsItsLimitPeakAndRefusals) {
  const Json reply = call(daemon_.runtime_dir(), "Status", {{"run", "85a4e918f337"}});
  const Json expected{{"current", 0}, {"peak", 2}, {"limit", 2}, {"effective_limit", 2}, {"refused", 1}};
  EXPECT_THAT(lost_from(expected, reply.at("parameters").at("cgroups").at(0).at("devices").at("rxe0").at("srq")),
              IsEmpty());
}

TEST_F(ReleasedFiles, LimitsThatWereSetStillBindAndCanBeUnset) {
  Puppet puppet = job(kService);
  EXPECT_EQ(puppet("make pd 9"), refused_after(2));
  EXPECT_EQ(puppet("make cq 9"), refused_after(6));
  EXPECT_EQ(job(kJob + std::string("/step_0"))("make fmr 9"), refused_after(1));
  EXPECT_EQ(job("/release/later-1")("make qp 99"), refused_after(4 * sysconf(_SC_NPROCESSORS_ONLN)));

  // The release kept a saved limit both in its log and in the policy.
  ctl({"unset", kService});
  restart();
  EXPECT_EQ(puppet("make pd 9"), Answer{9});
  EXPECT_EQ(puppet("make cq 9"), Answer{9});
  EXPECT_EQ(puppet("make srq 9"), refused_after(5));
}

TEST_F(ReleasedFiles, AJobOfTheStateLogJoinsTheHistoryWhenItEnds) {
  remove_cgroup(kJob);
  const Json history = daemon_.json({"history"}).at("history");
  ASSERT_EQ(history.size(), 9);
  const Json recorded = Json::parse(split(fixture("state.jsonl"), "\n").at(19));
  const Json expected{{"job", "103"},
                      {"uid", kAlice},
                      {"started", recorded.at("started")},
                      {"devices", {{"rxe0", {{"srq", {{"peak", 2}, {"refused", 1}}}, {"fmr", {{"limit", 1}}}}}}}};
  EXPECT_THAT(lost_from(expected, history.back()), IsEmpty());
}

TEST_F(ReleasedFiles, WhyExplainsAStoredEventOfEachCause) {
  for (const auto& [target, explanation] : std::map<std::string, std::string>{
           {"/release/slurmstepd.scope/job_102", "rdmactl run"},
           {"/release/slurmstepd.scope/job_101", "would refuse ah"},
           {"/release/slurmstepd.scope/sEKNKTV3WPV500", "errno 22"},
           {"/release/spinner", "terminate_after"},
           {"/release/kernel", "allows hca_object=4"},
           {"/release/memlock", "RLIMIT_MEMLOCK (ulimit -l) is 64K"},
           {"/release/hog", "has room for 32767 address handles"},
           {kService, "may hold 3 protection domains"},
       }) {
    EXPECT_THAT(daemon_.ctl({"why", target}).out, HasSubstr(explanation));
  }
}

TEST_F(ReleasedFiles030, EveryAnswerIsTheSameAlsoAfterTodaysDaemonHasRewrittenThem) {
  daemon_.start();
  for (int starts = 0; starts < 2; ++starts) {
    if (starts != 0) restart();
    // One job's account is unknown, so it lists one more rule. No job's GPUs are known.
    expect_recorded_answers("state-answers.jsonl", "^/cgroups/2/rules/|/cq/.*limit was 3, and is null$");
    expect_recorded_answers("history-answers.jsonl");
    EXPECT_THAT(daemon_.log(), AllOf(Not(HasSubstr("damaged")), Not(HasSubstr("cannot"))));
  }
}

TEST_F(ReleasedFiles030, RescuesKeepTheReserveAndJobsTheirLabelsAndRequests) {
  daemon_.start();
  restart();
  const std::string jobs = "/release/slurmstepd.scope/";
  Puppet rescued = job(jobs + "job_203/step_1");
  EXPECT_EQ(rescued("make pd 5"), done(5));
  EXPECT_EQ(rescued("make ah 35"), done(35));
  EXPECT_EQ(job("/release/saved")("make ah 5"), done(5));
  EXPECT_EQ(job("/release/other")("make ah"), refused_after(0));
  EXPECT_EQ(job(jobs + "job_204/step_0")("make qp 9"), refused_after(3));
  EXPECT_EQ(job(jobs + "job_205/step_0")("make srq 9"), refused_after(1));
}

TEST_F(ReleasedFiles030, TheLastPolicyStandsInForABadOne) {
  const std::string folder = std::filesystem::path(daemon_.policy_path()).parent_path();
  write_file(daemon_.state_dir() + "/last-policy.json", replaced(fixture("last-policy.json"), "/tmp/release", folder));
  daemon_.write_policy(R"({"meter": )");
  daemon_.start();
  EXPECT_EQ(job("/release/slurmstepd.scope/job_9")("make qp 9"), refused_after(2));
}

}  // namespace
}  // namespace rdmacg::test
