#include "daemon/store/history.h"

#include <gmock/gmock.h>
#include <filesystem>

#include <numeric>

#include "base/files.h"
#include "daemon/store/history_file.h"
#include "tests/support/history_files.h"
#include "tests/support/subprocess.h"

namespace rdmacg::store {
namespace {

using model::Event;
using model::Finished;
using test::finished_job;
using test::refusal_in_job;
using test::SqlSession;
using testing::HasSubstr;
using Ids = std::vector<std::int64_t>;

Finished job_of(uid_t uid, std::int64_t number, int days_ago = 0) {
  Finished record = finished_job(number);
  record.group.uid = uid;
  record.ended -= std::chrono::days(days_ago);
  return record;
}

Ids range(std::int64_t first, std::int64_t last) {
  Ids ids(last - first + 1);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

// As they were put.
template <typename Record>
std::vector<Record> without_origins(Result<std::vector<Record>> records) {
  for (Record& record : records.value()) {
    if constexpr (std::is_same_v<Record, Event>) {
      record.record_origin.clear();
    } else {
      record.origin.clear();
    }
  }
  return *records;
}

class HistoryDb : public testing::Test {
 protected:
  void restart(Retention retention = {}) {
    file_.reset();
    file_ = std::make_unique<HistoryFile>(path_, retention);
  }

  // Does what the daemon does between records, and returns the problems that remain.
  std::string settle() {
    for (;;) {
      const HistoryFile::Status status = file_->tidy();
      if (status.to_check) {
        file_->checked(status.to_check, HistoryFile::check(*status.to_check));
      } else if (!status.has_work) {
        return status.problem + status.migration_problem;
      }
    }
  }

  template <typename Record = Finished>
  Ids ids(const Query& query = {.limit = 10'000}) {
    Ids found;
    for (const auto records = file_->select<Record>(query); const Record& record : records.value())
      found.push_back(record.id);
    return found;
  }

  // Why the file is refused, having checked that it is left as it was and that memory takes its place.
  std::string refusal() {
    const std::string before = read_file(path_).value();
    restart();
    const HistoryFile::Status first = file_->put({.finished = {finished_job(999)}});
    if (first.to_check) file_->checked(first.to_check, HistoryFile::check(*first.to_check));
    std::string problem = settle();
    EXPECT_EQ(ids(), Ids{999});
    restart();
    EXPECT_TRUE(read_file(path_).value() == before);
    return problem;
  }

  void write_version1(std::int64_t count) const {
    test::write_version1_history(
        path_, count, [](std::int64_t number) { return finished_job(number, 2); }, 2);
  }

  test::TempDir folder_;
  const std::string path_ = folder_.path("history.db");
  std::unique_ptr<HistoryFile> file_ = std::make_unique<HistoryFile>(path_, Retention());
};

TEST_F(HistoryDb, RecordsComeBackAsTheyWerePut) {
  Finished odd = finished_job(2, 3);
  odd.group = {.path = "/a'; DROP TABLE history;--", .job = {"", "sEKNKTV3WPV500"}, .devices = odd.group.devices};
  odd.group.devices["mlx5_1"][Resource::srq].reset();
  odd.group.devices["mlx5_2"][Resource::qp] =
      model::Usage{.peak = kMaxCount, .refused = 3, .would_refuse = 4, .effective_limit = 0, .observed_limit = 5};
  const Batch batch{{{1, refusal_in_job(1)}, {2, Event{.id = 2, .time = odd.ended, .last_time = odd.ended}}},
                    {finished_job(1), odd}};
  ASSERT_EQ(file_->put(batch).problem, "");
  restart();
  ASSERT_EQ(settle(), "");
  EXPECT_TRUE(without_origins(file_->select<Finished>({})) == batch.finished);
  EXPECT_TRUE(without_origins(file_->select<Event>({})) == (std::vector{batch.events.at(1), batch.events.at(2)}));
}

TEST_F(HistoryDb, AReplayChangesAnEventOnlyIfItBringsMoreFailures) {
  Event stored = refusal_in_job(1);
  file_->put({{{1, stored}}});
  settle();
  Event replayed = stored;
  replayed.last_time += std::chrono::milliseconds(1);
  file_->put({.events = {{1, replayed}}, .replayed_events = {1}});
  EXPECT_TRUE(without_origins(file_->select<Event>({})) == std::vector{stored});
  replayed.count = ++replayed.total;
  file_->put({.events = {{1, replayed}}, .replayed_events = {1}});
  EXPECT_TRUE(without_origins(file_->select<Event>({})) == std::vector{replayed});
}

TEST_F(HistoryDb, ARecordKeepsItsOriginAndACopyOfTheFileDrawsAnotherForItsOwn) {
  file_->put({{{1, refusal_in_job(1)}}, {finished_job(1)}});
  restart();
  settle();
  file_->put({.finished = {finished_job(2)}});
  const std::string origin = file_->select<Finished>({}).value().at(0).origin;
  EXPECT_THAT(origin, testing::MatchesRegex("[0-9a-f]{16}"));
  EXPECT_EQ(file_->select<Finished>({}).value().at(1).origin, origin);

  restart();
  SqlSession{path_}("UPDATE origins SET home = 'another machine'");
  settle();
  file_->put({{{3, refusal_in_job(3)}}, {finished_job(3)}});
  const std::vector<Finished> records = file_->select<Finished>({}).value();
  EXPECT_THAT(file_->origin(), testing::AllOf(testing::SizeIs(16), testing::Ne(origin)));
  EXPECT_EQ(records.at(1).origin, origin);
  EXPECT_EQ(records.at(2).origin, file_->origin());
  const std::vector<Event> events = file_->select<Event>({}).value();
  EXPECT_EQ(events.at(0).record_origin, origin);
  EXPECT_EQ(events.at(1).record_origin, file_->origin());
}

TEST_F(HistoryDb, ARecordInMemoryHasNoOriginUntilItHasTheFiles) {
  file_->put({.finished = {finished_job(1)}});
  SqlSession shell(path_);
  shell("BEGIN IMMEDIATE");
  file_->put({.finished = {finished_job(2)}});
  EXPECT_EQ(file_->select<Finished>({}).value().at(1).origin, "");
  shell("COMMIT");
  settle();
  EXPECT_EQ(file_->select<Finished>({}).value().at(1).origin + "\n", shell("SELECT origin FROM origins"));
}

TEST_F(HistoryDb, AnEventReplacesItsEarlierCopy) {
  Event event = refusal_in_job(1);
  file_->put({{{1, event}}});
  event.total = 99;
  file_->put({{{1, event}}});
  EXPECT_TRUE(without_origins(file_->select<Event>({})) == std::vector{event});
}

TEST_F(HistoryDb, PagesHoldTheNewestBeforeAnId) {
  file_->put({.finished = {job_of(5, 1), job_of(6, 3), job_of(5, 2), job_of(5, 4)}});
  EXPECT_EQ(ids({.limit = 2}), (Ids{3, 4}));
  EXPECT_EQ(ids({.before = 3, .limit = 1}), Ids{2});
  EXPECT_EQ(ids({.uid = 5, .before = 4}), (Ids{1, 2}));
  EXPECT_EQ(ids({.limit = 0}), Ids{});
}

TEST_F(HistoryDb, StoredAndLiveEventsMatchByWholeNames) {
  const WallTime now = wall_time();
  Batch batch;
  batch.events[1] = {.id = 1, .last_time = now, .cgroup = "/job_1", .job = {"1"}, .pid = 7, .uid = 5};
  batch.events[2] = {.id = 2, .last_time = now, .cgroup = "/job_1/step", .job = {"1.server"}, .pid = 8, .uid = 6};
  batch.events[3] = {.id = 3, .last_time = now, .cgroup = "/job_17", .job = {"17", "sEKNKTV3WPV500"}, .uid = 6};
  batch.events[4] = {.id = 4, .last_time = now, .cgroup = "/job_1.scope"};
  file_->put(batch);
  for (const auto& [query, expected] : std::vector<std::pair<Query, Ids>>{{{.cgroup = "/job_1"}, {1, 2}},
                                                                          {{.cgroup = "/"}, {1, 2, 3, 4}},
                                                                          {{.cgroup = "/job%"}, {}},
                                                                          {{.job = "1"}, {1, 2}},
                                                                          {{.job = ""}, {}},
                                                                          {{.job = "seknktv3wpv500"}, {3}},
                                                                          {{.uid = 6, .job = "1"}, {2}},
                                                                          {{.uid = 6, .pid = 7}, {}},
                                                                          {{.pid = 7}, {1}}}) {
    EXPECT_EQ(ids<Event>(query), expected);
    Ids live;
    for (const auto& [id, event] : batch.events) {
      if (selects(query, event)) live.push_back(id);
    }
    EXPECT_EQ(live, expected);
  }
}

TEST_F(HistoryDb, RetentionDropsTheOldAndThenTheSurplus) {
  restart({.days = 30});
  file_->put({.finished = {job_of(1, 1, 31), job_of(2, 2, 29), job_of(3, 3), job_of(4, 4)}});
  settle();
  EXPECT_EQ(ids(), (Ids{2, 3, 4}));
  restart({.rows = 2});
  settle();
  EXPECT_EQ(ids(), (Ids{3, 4}));
  EXPECT_EQ(SqlSession(path_)("SELECT count(*) FROM peaks; SELECT count(*) FROM limit_sets"), "2\n2\n");
}

TEST_F(HistoryDb, OneUserCannotPushOutAnother) {
  restart({.rows = 3, .rows_per_user = 2});
  file_->put({.finished = {job_of(1, 1), job_of(2, 2), job_of(2, 3), job_of(2, 4), job_of(2, 5)}});
  settle();
  EXPECT_EQ(ids(), (Ids{1, 4, 5}));
}

TEST_F(HistoryDb, PruningGoesInStepsAndShrinksTheFile) {
  Batch batch;
  for (const std::int64_t id : range(1, 2500)) batch.finished.push_back(finished_job(id));
  file_->put(batch);
  settle();
  const auto size = std::filesystem::file_size(path_);
  restart({.rows = 10});
  const auto to_check = file_->tidy().to_check;
  file_->checked(to_check, {});
  EXPECT_TRUE(file_->tidy().has_work);
  EXPECT_EQ(ids().size(), 1500);
  settle();
  EXPECT_EQ(ids(), range(2491, 2500));
  EXPECT_LT(std::filesystem::file_size(path_), size / 3);
}

TEST_F(HistoryDb, QueriesAndRecordsDoNotWaitForTheCheck) {
  file_->put({.finished = {finished_job(1)}});
  restart();
  ASSERT_TRUE(file_->tidy().to_check);
  EXPECT_EQ(file_->put({.finished = {finished_job(2)}}).problem, "");
  EXPECT_EQ(ids(), (Ids{1, 2}));
  EXPECT_EQ(file_->close({.finished = {finished_job(3)}}).lost, 0);
  EXPECT_EQ(SqlSession(path_)("SELECT id FROM history"), "1\n2\n3\n");
}

TEST_F(HistoryDb, RecordsWaitInMemoryForAnotherWriter) {
  settle();
  SqlSession shell(path_);
  shell("BEGIN IMMEDIATE");
  EXPECT_THAT(file_->put({.finished = {finished_job(1)}}).problem, HasSubstr("database is locked"));
  EXPECT_EQ(ids(), Ids{1});
  shell("COMMIT");
  EXPECT_EQ(file_->close({}).lost, 0);
  EXPECT_EQ(shell("SELECT id FROM history"), "1\n");
}

TEST_F(HistoryDb, MovingALockedFileAwayStartsANewOne) {
  file_->put({.finished = {finished_job(1)}});
  settle();
  SqlSession shell(path_);
  shell("BEGIN IMMEDIATE");
  std::filesystem::rename(path_, path_ + ".old");
  EXPECT_EQ(file_->put({.finished = {finished_job(2)}}).problem, "");
  EXPECT_EQ(ids(), Ids{2});
  EXPECT_EQ(shell("SELECT id FROM history"), "1\n");
}

TEST_F(HistoryDb, RecordsThatMemoryCannotHoldAreCounted) {
  folder_.write("history.db", "some notes\n");
  Batch batch;
  for (const std::int64_t id : range(1, 4100)) batch.finished.push_back(job_of(5, id));
  EXPECT_EQ(file_->put(batch).lost, 4);
  EXPECT_EQ(file_->close({}).lost, 4096);
}

TEST_F(HistoryDb, AFullQueueIsLoggedAndCounted) {
  testing::internal::CaptureStderr();
  {
    History history(path_, {});
    // The loop does not run, so the first write seems never to end.
    for (const std::int64_t id : range(1, 4100)) history.put(refusal_in_job(id));
    EXPECT_THAT(history.troubles().at(0).message, HasSubstr("3 records were dropped"));
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("records of history are being dropped"));
  EXPECT_EQ(SqlSession(path_)("SELECT count(*) FROM events"), "4097\n");
}

TEST_F(HistoryDb, Version1MigratesWholeAndShrinks) {
  write_version1(1000);
  const auto size = std::filesystem::file_size(path_);
  ASSERT_EQ(settle(), "");
  const std::vector<Finished> records = without_origins(file_->select<Finished>({.limit = 2000}));
  ASSERT_EQ(records.size(), 1000);
  for (const Finished& record : records) ASSERT_TRUE(record == finished_job(record.id, 2)) << record.id;
  EXPECT_TRUE(without_origins(file_->select<Event>({})) == (std::vector{refusal_in_job(1), refusal_in_job(2)}));
  restart();
  EXPECT_EQ(list_folder(folder_.path("")), std::vector<std::string>{"history.db"});
  EXPECT_EQ(SqlSession(path_)("PRAGMA user_version"), "2\n");
  EXPECT_LT(std::filesystem::file_size(path_), size / 5);
}

TEST_F(HistoryDb, AMigrationAnswersKeepsNewRecordsAndSurvivesACrashAtEachStep) {
  write_version1(700);
  const std::string original = read_file(path_).value();
  std::int64_t last = 700;
  for (file_->tidy(); std::filesystem::exists(path_ + ".new"); file_->tidy()) {
    ASSERT_EQ(file_->put({.finished = {finished_job(++last)}}).problem, "");
    ASSERT_EQ(ids(), range(1, last));
    EXPECT_EQ(ids({.job = "650"}), Ids{650});
    EXPECT_TRUE(read_file(path_).value() == original);

    // A crash leaves the files as they are while open.
    const test::TempDir crashed;
    std::filesystem::copy(folder_.path(""), crashed.path(""));
    restart();
    std::filesystem::copy(crashed.path(""), folder_.path(""),
                          std::filesystem::copy_options::overwrite_existing | std::filesystem::copy_options::recursive);
  }
  EXPECT_EQ(last, 703);
  EXPECT_EQ(ids(), range(1, last));
}

TEST_F(HistoryDb, ARowThatIsNoRecordIsSetAside) {
  write_version1(3);
  SqlSession{path_}("UPDATE history SET record = '{}' WHERE id = 2");
  ASSERT_EQ(settle(), "");
  EXPECT_EQ(ids(), (Ids{1, 3}));
  EXPECT_EQ(SqlSession(path_)("SELECT * FROM unreadable"), "history|2|{}\n");
}

TEST_F(HistoryDb, ADamagedVersion1FileIsKeptUntilItIsMovedAway) {
  write_version1(300);
  std::string bytes = read_file(path_).value();
  folder_.write("history.db", bytes.replace(4096, 64, 64, '\xff'));
  EXPECT_THAT(settle(), HasSubstr("malformed"));
  file_->put({.finished = {finished_job(301)}});
  EXPECT_EQ(ids(), Ids{301});
  EXPECT_TRUE(read_file(path_).value() == bytes);

  std::filesystem::rename(path_, path_ + ".damaged");
  EXPECT_EQ(settle(), "");
  EXPECT_EQ(SqlSession(path_)("SELECT id FROM history"), "301\n");
}

TEST_F(HistoryDb, NewerFileIsLeftAlone) {
  write_version1(1);
  SqlSession{path_}("PRAGMA user_version = 3");
  EXPECT_THAT(refusal(), HasSubstr("it is from a later rdmacg"));
}

TEST_F(HistoryDb, ForeignDatabaseIsLeftAlone) {
  SqlSession{path_}("CREATE TABLE recipes (name TEXT)");
  EXPECT_THAT(refusal(), HasSubstr("it is another program's database"));
}

TEST_F(HistoryDb, FileThatIsNoDatabaseIsLeftAlone) {
  folder_.write("history.db", "some notes\n");
  EXPECT_THAT(refusal(), HasSubstr("file is not a database"));
}

TEST_F(HistoryDb, DamagedFileIsLeftAlone) {
  file_->put({.finished = {finished_job(1)}});
  restart();
  SqlSession{path_}("DROP TABLE origins");  // as release 0.3.0 left it
  const std::size_t page = std::stoul(SqlSession(path_)("SELECT rootpage FROM sqlite_master WHERE name = 'events'"));
  std::string bytes = read_file(path_).value();
  folder_.write("history.db", bytes.substr(0, bytes.size() / 2));
  EXPECT_THAT(refusal(), HasSubstr("database disk image is malformed"));
  folder_.write("history.db", bytes.replace((page - 1) * 4096, 64, 64, '\xff'));
  EXPECT_THAT(refusal(), HasSubstr("it is damaged"));
}

}  // namespace
}  // namespace rdmacg::store
