// The commands that read the history, on files of earlier releases.
#include <gmock/gmock.h>

#include <filesystem>

#include "base/files.h"
#include "tests/support/history_files.h"
#include "tests/support/interface_check.h"
#include "tests/support/product.h"

namespace rdmacg::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using Words = std::vector<std::string>;

// Its use of QPs, and nothing else.
model::Finished job_with(std::int64_t number, const model::Usage& qps, const std::string& request = "") {
  model::Finished record = finished_job(number);
  record.group.devices["mlx5_0"] = {};
  record.group.devices["mlx5_0"][Resource::qp] = qps;
  record.group.request = request;
  return record;
}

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

  // From an export of a node whose table has 600 QPs, of which the kernel holds 3.
  Outcome suggestion_from(const std::vector<model::Finished>& records) const {
    model::DeviceUse device{"mlx5_0"};
    device.tables[Resource::qp] = {.used = 3, .kernel = 3, .capacity = 600};
    std::string text = to_text({{"type", "node"},
                                {"version", 1},
                                {"host", "node001"},
                                {"time", format_time(wall_time())},
                                {"devices", std::vector{device}}}) +
                       "\n";
    for (Json record : records) {
      record["type"] = "finished";
      text += to_text(record) + "\n";
    }
    const TempDir folder;
    folder.write("node.jsonl", text + R"({"type":"end"})");
    return daemon_.ctl({"suggest", "--headroom", "50", "--from", folder.path()});
  }

  // What `why` says of the growth of a job that was refused its 65th object ten seconds into its life.
  Json growth_after(const model::Series& series) {
    write(
        1,
        [&](std::int64_t number) {
          model::Finished record = job_with(number, {.peak = 64, .refused = 7, .created = 64, .held_at_end = 64});
          record.group.started = refusal_in_job(1).time - std::chrono::milliseconds(10'200);
          record.ended += std::chrono::seconds(1);
          return record;
        },
        1);
    start();
    Json points = Json::array();
    for (const model::Point& point : series) points.push_back({point.second, point.use});
    SqlSession{file_}(fmt::format(
        R"(REPLACE INTO details (id, overlaps, labels, timeline) VALUES (1, 0, '{{}}', '{{"mlx5_0": {{"hca_object": {}}}}}'))",
        to_text(points)));
    Json growth = daemon_.json({"why"}).at("events").at(0).at("growth");
    daemon_.stop();
    std::filesystem::remove(file_);
    return growth;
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

  Subprocess of_unknown_job(Spawn{.argv = {"sh", script, "99999999"}, .env = daemon_.env()});
  EXPECT_EQ(of_unknown_job.wait(), 1);
  EXPECT_EQ(of_unknown_job.out(), "");
}

TEST_F(History, ItsListSaysHowManyRecordsAreLost) {
  start();
  EXPECT_EQ(call(daemon_.runtime_dir(), "ListHistory").at("parameters").at("lost_records"), 0);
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

TEST_F(History, SuggestLeavesOutAndNamesRequestsAndLeaks) {
  const Outcome outcome =
      suggestion_from({job_with(1, {.peak = 1}), job_with(2, {.peak = 11}), job_with(3, {.peak = 597}),
                       job_with(4, {.peak = 400}, "qp=450"), job_with(5, {.peak = 300, .refused = 9}),
                       job_with(6, {.peak = 12}, "mr=9000")});
  EXPECT_EQ(Json::parse(outcome.out)["rules"][0]["limits"], R"({"qp": 256})"_json);
  EXPECT_THAT(outcome.err, testing::ContainsRegex("highest peak was 12; left out for their --rdma: job 4 [^;]*400.; "
                                                  "left out for taking all that they could: job 3 [^;]*597., job 5 "));
}

TEST_F(History, SuggestKeepsAnHonestJobThatWasRefusedAndStopsAtTheTable) {
  const Outcome outcome = suggestion_from({job_with(1, {.peak = 200}), job_with(2, {.peak = 500, .refused = 1})});
  EXPECT_EQ(Json::parse(outcome.out)["rules"][0]["limits"], R"({"qp": 600})"_json);
  EXPECT_THAT(outcome.err, HasSubstr("the highest peak was 500; the table has only 600"));
}

TEST_F(History, CheckWarnsOfALimitAboveTheCapacity) {
  const auto warnings_at = [&](int limit) {
    daemon_.write_policy(fmt::format(R"({{"devices": [{{"device": "mlx5_*", "capacity": {{"qp": 600}}}}],
      "rules": [{{"cgroup": "@slurm-job", "limits": {{"qp": {}}}}}]}})",
                                     limit));
    return daemon_.ctl({"check", daemon_.policy_path()}).err;
  };
  EXPECT_THAT(warnings_at(896), HasSubstr("policy.json:2: qp 896 is above the capacity of 600"));
  EXPECT_EQ(warnings_at(600), "");
}

TEST_F(History, ADryRunCountsTheJobsThatTheLimitsHaveRefused) {
  const std::array<model::Usage, 4> qps{{{.peak = 300, .refused = 1, .limit = 300},
                                         {.peak = 300, .refused = 9, .limit = 300},
                                         {.peak = 300, .limit = 300},
                                         {.peak = 100, .refused = 1, .limit = 100}}};
  write(4, [&](std::int64_t number) { return job_with(number, qps.at(number - 1)); });
  daemon_.write_policy(R"({"rules": [{"cgroup": "@slurm-job", "limits": {"qp": 300}}]})");
  start();
  EXPECT_THAT(daemon_.ctl({"reload", "--dry-run"}).out,
              AllOf(HasSubstr("2 of 4 recent jobs would have been refused"),
                    HasSubstr("qp 300 on mlx5_0 and wanted more, with a limit of 300"), Not(HasSubstr("job 3")),
                    HasSubstr("A lower limit stopped 1 other job")));
}

TEST_F(History, WhyNamesALeakThatEndsAtItsRefusal) {
  for (const model::Series& series : {model::Series{{1, 6}, {3, 20}, {6, 39}, {9, 58}, {10, 0}},
                                      {{0, 30}, {2, 0}, {4, 6}, {6, 26}, {8, 45}, {11, 0}}}) {
    EXPECT_THAT(to_text(growth_after(series)), HasSubstr("only ever rose, from 6 to 64"));
  }
}

TEST_F(History, WhyCallsNoBurstALeak) {
  for (const model::Series& series : {model::Series{{10, 64}},
                                      {{1, 1}, {3, 2}, {6, 3}, {9, 4}},
                                      {{0, 10}, {1, 30}, {2, 50}, {3, 63}},
                                      {{1, 6}, {3, 40}, {6, 30}, {9, 58}}}) {
    EXPECT_EQ(growth_after(series), Json::array());
  }
}

TEST_F(History, WhyDoesNotBlameAJobForAnEarlierOneWithItsId) {
  write(
      1, [](std::int64_t number) { return finished_job(number); }, 1);
  SqlSession{file_}(fmt::format("UPDATE events SET record = json_set(record, '$.time', '{0}', '$.last_time', '{0}')",
                                format_time(wall_time() - std::chrono::days(40))));
  start();
  const Outcome outcome = daemon_.ctl({"why", "--job", "1"});
  EXPECT_THAT(outcome.out, HasSubstr("No failure is on record for job 1"));
  EXPECT_THAT(outcome.err, HasSubstr("an earlier job had that id"));
}

TEST_F(History, TheNewestAreThoseThatEndedLastInWhateverOrderTheyWereWritten) {
  write(9, [](std::int64_t number) {
    model::Finished record = finished_job(number);
    record.id += record.ended.time_since_epoch().count();
    record.ended -= std::chrono::minutes(number);
    return record;
  });
  start();
  const Json newest = daemon_.json({"history", "--last", "2"}).at("history");
  ASSERT_EQ(newest.size(), 2);
  EXPECT_EQ(newest[0]["job"], "2");
  EXPECT_EQ(newest[1]["job"], "1");
  EXPECT_THAT(daemon_.ctl({"export", "--last", "1"}).out, AllOf(HasSubstr("job_1\""), Not(HasSubstr("job_9"))));
}

TEST_F(History, ARecordThatTheLastReleaseAndThisOneHaveExportedCountsOnce) {
  const std::string released = SOURCE_DIR "/tests/system/release/0.3.0/";
  const std::string day = "2026-12-30";
  const TempDir feed;
  for (const char* name : {"node0.2026-12.jsonl", "node0.devices.jsonl"})
    feed.write(name, dated_yesterday(released + "feed/" + name, day));
  const TempDir saved;
  saved.write("export.jsonl", dated_yesterday(released + "export.jsonl", day));
  const auto expect_whole = [&](const std::string& node) {
    const Json report = daemon_.json({"report", "--by", "node", "--from", feed.path(), saved.path()});
    EXPECT_EQ(report["missing"], Json::array());
    EXPECT_EQ(report["nodes"], Json{node});
    ASSERT_EQ(report["rows"].size(), 1) << report;
    EXPECT_EQ(report["rows"][0]["jobs"], 3);
    EXPECT_EQ(report["rows"][0]["refusals"], 4);
    EXPECT_EQ(daemon_.json({"events", "--from", feed.path(), saved.path()})["events"].size(), 6);
  };
  expect_whole("node0");

  // The node that goes on from that history has another name now.
  copy_dated_yesterday(released + "history.db", day, file_);
  SqlSession{file_}("DELETE FROM events WHERE job = '203'");
  start();
  ASSERT_TRUE(eventually([&] { return daemon_.json({"history"})["history"].at(0).contains("origin"); }));
  ASSERT_EQ(daemon_.ctl({"export", "--to", feed.path()}).status, 0);
  expect_whole(host_name());
  // Now the old copies are read first.
  std::filesystem::last_write_time(saved.path("export.jsonl"), std::filesystem::file_time_type::clock::now());
  const Json report = daemon_.json({"report", "--by", "job", "--job", "201", "--from", saved.path(), feed.path()});
  EXPECT_EQ(report["rows"][0]["refusals"], 3);
}

// Only the kernel meter sees connections, so here they come from the file.
TEST_F(History, EveryFieldOfAConnectionHasItsTypeAndIsKept) {
  model::Finished record = finished_job(1);
  const WallTime time = record.ended;
  record.group.connections = {.addresses = {"192.0.2.1"},
                              .peers = {{"192.0.2.2", time}},
                              .exits = {{time, 7, "rank", 1}, {time, 8, "rank", std::nullopt, 9}},
                              .port_changes = {{time, "mlx5_0/1", "lost a GID", model::PortChange::Kind::gid}},
                              .port_errors = {{"mlx5_0/1", {{"req_cqe_error", 1}}}}};
  model::Event event = refusal_in_job(1);
  event.peers = {"192.0.2.2"};
  event.port_changes = record.group.connections.port_changes;
  write(
      1, [&](std::int64_t /*number*/) { return record; }, 1);
  SqlSession{file_}(fmt::format("UPDATE events SET record = '{}'", to_text(event)));
  start();

  InterfaceCheck check(read_value(SOURCE_DIR "/daemon/control/io.rdmacg.varlink"));
  for (const char* method : {"ListHistory", "ListEvents"})
    EXPECT_THAT(check.faults(method, call(daemon_.runtime_dir(), method)), testing::IsEmpty());
  EXPECT_THAT(check.unseen(), testing::Each(Not(testing::MatchesRegex(
                                  "(Connections|Exit|Peer|PortChange)[.].*|Event[.](peers|port_changes)"))));
  EXPECT_EQ(daemon_.json({"history"}).at("history").at(0).at("connections").get<model::Connections>(),
            record.group.connections);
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
