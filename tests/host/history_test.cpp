// The commands that read the history, on files of release 0.1.0.
#include <gmock/gmock.h>

#include <filesystem>

#include "base/files.h"
#include "tests/support/history_files.h"
#include "tests/support/product.h"

namespace rdmacg::test {
namespace {

using testing::HasSubstr;
using Words = std::vector<std::string>;

class History : public testing::Test {
 protected:
  void write(std::int64_t count, const std::function<model::Finished(std::int64_t)>& record,
             std::int64_t events = 0) const {
    write_version1_history(file_, count, record, events);
  }

  void write_jobs(std::int64_t count) const {
    write(
        count, [](std::int64_t number) { return finished_job(number, 2); }, 2);
  }

  // Returns once the file is converted.
  void start() {
    daemon_.start();
    ASSERT_EQ(daemon_.ctl({"events"}).status, 0);
    ASSERT_TRUE(eventually([&] { return !std::filesystem::exists(file_ + ".new"); })) << daemon_.log();
    ASSERT_EQ(daemon_.ctl({"events"}).status, 0);
  }

  // Puppet 1 had `first` and 10 QPs, and job 2 had `second` and 500. Returns the rules that `suggest` prints.
  Json suggestion_after(const model::RuleMatch& first, const model::RuleMatch& second) {
    write(2, [&](std::int64_t number) {
      model::Finished record = finished_job(number);
      record.group.preset = "";
      record.group.rules = {number == 1 ? first : second};
      record.group.devices["mlx5_0"] = {};
      record.group.devices["mlx5_0"][Resource::qp] = model::Usage{.peak = number == 1 ? 10U : 500U};
      return record;
    });
    daemon_.write_policy(to_text({{"rules", Json::array({{{"cgroup", second.cgroup},
                                                          {"device", second.device},
                                                          {"mode", second.observes ? "observe" : "enforce"},
                                                          {"limits", {{"qp", 1000}}}}})}}));
    start();
    return daemon_.json({"suggest"}).at("rules");
  }

  [[nodiscard]] std::uintmax_t bytes_read() const {
    const std::string text = read_value(fmt::format("/proc/{}/io", daemon_.pid()));
    return std::stoull(text.substr(text.find(' ')));
  }

  Daemon daemon_{"{}"};
  const std::string file_ = daemon_.state_dir() + "/history.db";
};

TEST_F(History, JobsThatEndTogetherGetTheirPeaksWithoutAScanOfTheFile) {
  // The other jobs have no devices, so that the file is quick to make.
  write(20'000, [](std::int64_t number) { return finished_job(number, number % 601 == 0 ? 2 : 0); });
  start();
  // The script finds rdmactl from its own place.
  const TempDir prefix;
  const std::string script = prefix.path() + "/share/rdmacg/slurm/job-peaks";
  write_file(script, read_file(SOURCE_DIR "/contrib/slurm/job-peaks").value());
  std::filesystem::create_directory_symlink(product_path("bin"), prefix.path() + "/bin");

  const std::uintmax_t before = bytes_read();
  std::map<int, Subprocess> epilogs;
  for (int job = 1; job <= 32; ++job)
    epilogs.emplace(job, Spawn{.argv = {"sh", script, std::to_string(601 * job)}, .env = daemon_.env()});
  for (auto& [job, epilog] : epilogs) {
    EXPECT_EQ(epilog.wait(), 0) << epilog.err();
    EXPECT_THAT(epilog.out(), HasSubstr(fmt::format("qp {} of", 10 * (job + 1))));
  }
  EXPECT_LT(bytes_read() - before, std::filesystem::file_size(file_));
}

TEST_F(History, TheReleasedRdmactlPrintsTheSameBeforeAndAfterTheUpgrade) {
  write_jobs(600);
  const auto print_all = [&] {
    std::string text;
    for (const Words& words :
         {Words{"history", "--last", "550"}, {"history", "--job", "7"}, {"events"}, {"why"}, {"suggest"}}) {
      const Outcome outcome = daemon_.ctl(words);
      EXPECT_EQ(outcome.status, 0) << outcome.err;
      text += outcome.out + outcome.err;
    }
    return text;
  };
  daemon_.use(kAllReleased);
  start();
  const std::string released = print_all();
  daemon_.stop();
  daemon_.use({.rdmactl = Build::released});
  start();
  EXPECT_TRUE(print_all() == released);
}

TEST_F(History, AKillDuringTheConversionLosesNothing) {
  write_jobs(2000);
  for (int round = 0; round < 3; ++round) {
    daemon_.start();
    EXPECT_EQ(daemon_.json({"history", "--job", "1999"})["history"].size(), 1);
    daemon_.stop(SIGKILL);
  }
  start();
  EXPECT_EQ(SqlSession(file_)("PRAGMA user_version; PRAGMA integrity_check; SELECT count(*) FROM history;"
                              "SELECT count(*) FROM peaks; SELECT count(*) FROM events"),
            "2\nok\n2000\n4000\n2\n");
}

TEST_F(History, TheManualsQueryWorks) {
  write_jobs(3);
  start();
  const std::string manual = read_file(SOURCE_DIR "/docs/daemon.md").value();
  const std::size_t query = manual.find("SELECT");
  EXPECT_THAT(SqlSession(file_)(manual.substr(query, manual.find(';', query) - query)),
              testing::ContainsRegex(R"(^3\|20[-0-9: ]+\|mlx5_.\|40\|20480)"));
}

TEST_F(History, SuggestCountsJobsSinceARuleWasEnforced) {
  EXPECT_EQ(suggestion_after({"/jobs/*", "*", true}, {"/jobs/*", "*", false}),
            R"([{"cgroup": "/jobs/*", "limits": {"qp": 625}}])"_json);
}

TEST_F(History, SuggestCountsJobsFromBeforeARuleWasObserved) {
  EXPECT_EQ(suggestion_after({"/jobs/*", "*", false}, {"/jobs/*", "mlx5_*", true}),
            R"([{"cgroup": "/jobs/*", "device": "mlx5_*", "limits": {"qp": 625}}])"_json);
  EXPECT_THAT(daemon_.ctl({"suggest"}).err, HasSubstr("from the peaks of 2 cgroups"));
}

TEST_F(History, SuggestLeavesOutARuleThatWasReplaced) {
  EXPECT_EQ(suggestion_after({"/jobs/*", "*", true}, {"/jobs/job*", "*", false}),
            R"([{"cgroup": "/jobs/job*", "limits": {"qp": 625}}])"_json);
}

TEST_F(History, SuggestNamesCgroupsThatHadNoRuleAndNoPreset) {
  write(3, [](std::int64_t number) {
    model::Finished record = finished_job(number);
    record.group = {.path = number == 1 ? "/a" : "/b", .started = record.ended, .devices = record.group.devices};
    return record;
  });
  start();
  const Json rules = daemon_.json({"suggest", "--headroom", "0"}).at("rules");
  ASSERT_EQ(rules.size(), 2);
  EXPECT_EQ(rules[1]["cgroup"], "/b");
  EXPECT_EQ(rules[1]["limits"]["qp"], 256);
}

TEST_F(History, TheLastZeroRecordsAreNoneAndNoError) {
  write_jobs(3);
  start();
  for (const Words& words :
       {Words{"history", "--last", "0"}, {"history", "--job", "1", "-n0"}, {"events", "--last", "0"}}) {
    const Outcome outcome = daemon_.ctl(words);
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.out + outcome.err, "");
    EXPECT_EQ(daemon_.json(words).at(words[0]), Json::array());
  }
}

}  // namespace
}  // namespace rdmacg::test
