#include <gtest/gtest.h>
#include <sqlite3.h>

#include <algorithm>

#include "base/clock.h"
#include "base/files.h"
#include "daemon/history/database.h"
#include "temporary_folder.h"

namespace rdmacg::daemon {
namespace {

using Ids = std::vector<std::int64_t>;

// As the first release wrote it. Sites keep these files, so never edit this.
constexpr const char* kVersion1 = R"(
  PRAGMA application_id = 1380205383;
  PRAGMA user_version = 1;
  CREATE TABLE history (id INTEGER PRIMARY KEY, time TEXT NOT NULL, cgroup TEXT NOT NULL, job TEXT, sluid TEXT,
                        uid INTEGER, pid INTEGER, record TEXT NOT NULL);
  CREATE TABLE events (id INTEGER PRIMARY KEY, time TEXT NOT NULL, cgroup TEXT NOT NULL, job TEXT, sluid TEXT,
                       uid INTEGER, pid INTEGER, record TEXT NOT NULL);
  CREATE INDEX history_by_user ON history (uid, id);
  CREATE INDEX history_by_time ON history (time);
  CREATE INDEX events_by_user ON events (uid, id);
  CREATE INDEX events_by_time ON events (time);
  INSERT INTO history VALUES (7, '2025-01-02T03:04:05Z', '/job_17', '17', NULL, 1000, NULL, '{"job":"17"}');
)";

Row row(std::int64_t id, uid_t uid = 1000, int days_ago = 0) {
  return {Table::history, id, format_time(wall_time() - std::chrono::days(days_ago)), "/a", "", "", uid, {}, "{}"};
}

Ids ids(Database& database, const Query& query = {Table::history}) {
  const std::vector<Row> rows = database.select(query).value();
  Ids found(rows.size());
  std::ranges::transform(rows, found.begin(), &Row::id);
  return found;
}

class History : public testing::Test {
 protected:
  void run_sql(const std::string& sql) const {
    sqlite3* handle = nullptr;
    sqlite3_open(path.c_str(), &handle);
    EXPECT_EQ(sqlite3_exec(handle, sql.c_str(), nullptr, nullptr, nullptr), SQLITE_OK);
    sqlite3_close(handle);
  }

  // Why the file is refused, having checked that it is left as it was.
  [[nodiscard]] std::string refusal() const {
    const std::string before = read_file(path).value();
    std::string cause = "opened";
    Database::open(path).map_error([&](const std::string& error) { cause = error; });
    EXPECT_TRUE(read_file(path).value() == before);
    EXPECT_EQ(list_folder(folder.path("")).size(), 1);
    return cause;
  }

  test::TemporaryFolder folder;
  const std::string path = folder.path("history.db");
};

TEST_F(History, RowsOutliveTheDaemonAndComeNewestFirst) {
  ASSERT_TRUE(Database::open(path).value().put({row(1), row(3), row(2), row(3, 5)}));
  Database database = Database::open(path).value();
  EXPECT_EQ(ids(database), (Ids{3, 2, 1}));
  EXPECT_EQ(ids(database, {.table = Table::history, .uid = 5}), Ids{3});
  EXPECT_EQ(ids(database, {.table = Table::history, .before = 3, .limit = 1}), Ids{2});
  EXPECT_EQ(ids(database, {Table::events}), Ids{});
}

TEST_F(History, QueriesMatchWholeNames) {
  Database database = Database::open(path).value();
  ASSERT_TRUE(database.put({{Table::history, 1, "t", "/job_1", "1"},
                            {Table::history, 2, "t", "/job_1/step", "1.server"},
                            {Table::history, 3, "t", "/job_17", "17", "sEKNKTV3WPV500"}}));
  EXPECT_EQ(ids(database, {.table = Table::history, .cgroup = "/job_1"}), (Ids{2, 1}));
  EXPECT_EQ(ids(database, {.table = Table::history, .cgroup = "/"}), (Ids{3, 2, 1}));
  EXPECT_EQ(ids(database, {.table = Table::history, .cgroup = "/job%"}), Ids{});
  EXPECT_EQ(ids(database, {.table = Table::history, .job = "1"}), (Ids{2, 1}));
  EXPECT_EQ(ids(database, {.table = Table::history, .job = "seknktv3wpv500"}), Ids{3});
}

TEST_F(History, RetentionDropsTheOldAndThenTheSurplus) {
  Database database = Database::open(path).value();
  ASSERT_TRUE(database.put({row(1, 1, 31), row(2, 2, 29), row(3, 3), row(4, 4)}));
  ASSERT_TRUE(database.prune({.days = 30}));
  EXPECT_EQ(ids(database), (Ids{4, 3, 2}));
  ASSERT_TRUE(database.prune({.rows = 2}));
  EXPECT_EQ(ids(database), (Ids{4, 3}));
}

TEST_F(History, OneUserCannotPushOutAnother) {
  Database database = Database::open(path).value();
  ASSERT_TRUE(database.put({row(1, 1), row(2, 2), row(3, 2), row(4, 2), row(5, 2)}));
  ASSERT_TRUE(database.prune({.rows = 3, .rows_per_user = 2}));
  EXPECT_EQ(ids(database), (Ids{5, 4, 1}));
}

TEST_F(History, Version1FileStillOpens) {
  run_sql(kVersion1);
  Database database = Database::open(path).value();
  const Row old = database.select({.table = Table::history, .job = "17"}).value().at(0);
  EXPECT_EQ(old.cgroup, "/job_17");
  EXPECT_EQ(old.uid, 1000);
  EXPECT_EQ(old.pid, std::nullopt);
  EXPECT_EQ(old.record, R"({"job":"17"})");
  ASSERT_TRUE(database.put({row(8)}));
  EXPECT_EQ(ids(database), (Ids{8, 7}));
}

TEST_F(History, NewerFileIsLeftAlone) {
  run_sql(std::string(kVersion1) + "PRAGMA user_version = 2");
  EXPECT_EQ(refusal(), "it is from a later rdmacg");
}

TEST_F(History, ForeignDatabaseIsLeftAlone) {
  run_sql("CREATE TABLE recipes (name TEXT)");
  EXPECT_EQ(refusal(), "it is another program's database");
}

TEST_F(History, FileThatIsNoDatabaseIsLeftAlone) {
  folder.write("history.db", "some notes\n");
  EXPECT_EQ(refusal(), "file is not a database");
}

TEST_F(History, DamagedFileIsLeftAlone) {
  run_sql(kVersion1);
  std::string bytes = read_file(path).value();
  folder.write("history.db", bytes.substr(0, bytes.size() / 2));
  EXPECT_EQ(refusal(), "database disk image is malformed");
  folder.write("history.db", bytes.replace(4096, 64, 64, '\xff'));
  EXPECT_EQ(refusal(), "it is damaged");
}

}  // namespace
}  // namespace rdmacg::daemon
