#include "daemon/history/database.h"

#include <sqlite3.h>

#include <array>

#include "base/clock.h"

namespace rdmacg::daemon {
namespace {

constexpr int kApplicationId = 0x52444347;  // "RDCG"
constexpr int kSchemaVersion = 1;
constexpr std::array kTables{Table::history, Table::events};

const char* name_of(Table table) { return table == Table::history ? "history" : "events"; }

class Statement {
 public:
  Statement(sqlite3* database, const std::string& sql) : database_(database) {
    status_ = sqlite3_prepare_v2(database, sql.c_str(), -1, &statement_, nullptr);
  }
  Statement(const Statement&) = delete;
  Statement& operator=(const Statement&) = delete;
  ~Statement() { sqlite3_finalize(statement_); }

  // Texts must outlive the statement.
  template <typename... Values>
  void bind(const Values&... values) {
    int index = 0;
    (bind_one(++index, values), ...);
  }

  // True while there is another row.
  bool step() {
    if (status_ == SQLITE_OK || status_ == SQLITE_ROW) status_ = sqlite3_step(statement_);
    return status_ == SQLITE_ROW;
  }

  [[nodiscard]] Result<> outcome() const {
    if (status_ == SQLITE_DONE || status_ == SQLITE_ROW) return {};
    return failure("{}", sqlite3_errmsg(database_));
  }

  [[nodiscard]] std::string text(int column) const {
    const unsigned char* value = sqlite3_column_text(statement_, column);
    return value == nullptr ? "" : reinterpret_cast<const char*>(value);
  }

  template <typename T>
  [[nodiscard]] std::optional<T> number(int column) const {
    if (sqlite3_column_type(statement_, column) == SQLITE_NULL) return std::nullopt;
    return static_cast<T>(sqlite3_column_int64(statement_, column));
  }

 private:
  void bind_one(int index, std::int64_t value) { sqlite3_bind_int64(statement_, index, value); }
  void bind_one(int index, const std::string& value) {
    sqlite3_bind_text(statement_, index, value.c_str(), -1, nullptr);
  }
  template <typename T>
  void bind_one(int index, const std::optional<T>& value) {
    if (value) bind_one(index, *value);
  }

  sqlite3* database_;
  sqlite3_stmt* statement_ = nullptr;
  int status_;
};

}  // namespace

void Database::Close::operator()(sqlite3* handle) const { sqlite3_close(handle); }

Result<Database> Database::open(const std::string& path) {
  sqlite3* handle = nullptr;
  const int status = sqlite3_open_v2(path.c_str(), &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  Database database(handle);
  if (status != SQLITE_OK) return failure("{}", sqlite3_errstr(status));
  sqlite3_busy_timeout(handle, 2000);
  return database.execute("PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY")
      .and_then([&] { return database.prepare_schema(); })
      .map([&] { return std::move(database); });
}

Result<> Database::execute(const std::string& sql) {
  if (sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr) == SQLITE_OK) return {};
  auto error = failure("{}", sqlite3_errmsg(handle_.get()));
  sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
  return error;
}

Result<std::string> Database::value_of(const std::string& sql) {
  Statement statement(handle_.get(), sql);
  statement.step();
  return statement.outcome().map([&] { return statement.text(0); });
}

Result<> Database::prepare_schema() {
  const auto health = value_of("PRAGMA quick_check(1)");
  if (!health) return failure("{}", health.error());
  if (*health != "ok") return failure("it is damaged");
  if (value_of("SELECT count(*) FROM sqlite_master") != "0") {
    if (value_of("PRAGMA application_id") != std::to_string(kApplicationId))
      return failure("it is another program's database");
    if (value_of("PRAGMA user_version") != std::to_string(kSchemaVersion)) return failure("it is from a later rdmacg");
    return {};
  }
  std::string sql =
      fmt::format("BEGIN; PRAGMA application_id = {}; PRAGMA user_version = {};", kApplicationId, kSchemaVersion);
  for (const Table table : kTables) {
    sql += fmt::format(
        "CREATE TABLE {0} (id INTEGER PRIMARY KEY, time TEXT NOT NULL, cgroup TEXT NOT NULL, job TEXT, sluid TEXT,"
        " uid INTEGER, pid INTEGER, record TEXT NOT NULL);"
        "CREATE INDEX {0}_by_user ON {0} (uid, id); CREATE INDEX {0}_by_time ON {0} (time);",
        name_of(table));
  }
  return execute(sql + "COMMIT");
}

Result<> Database::put(const std::vector<Row>& rows) {
  if (auto begun = execute("BEGIN IMMEDIATE"); !begun) return begun;
  for (const Row& row : rows) {
    Statement insert(
        handle_.get(),
        fmt::format("REPLACE INTO {} VALUES (?, ?, ?, nullif(?, ''), nullif(?, ''), ?, ?, ?)", name_of(row.table)));
    insert.bind(row.id, row.time, row.cgroup, row.job, row.sluid, row.uid, row.pid, row.record);
    insert.step();
    if (auto inserted = insert.outcome(); !inserted) {
      static_cast<void>(execute("ROLLBACK"));
      return inserted;
    }
  }
  return execute("COMMIT");
}

Result<std::vector<Row>> Database::select(const Query& query) {
  Statement statement(
      handle_.get(),
      fmt::format("SELECT * FROM {} WHERE id < ?5 AND (?1 IS NULL OR uid = ?1) AND (?4 IS NULL OR pid = ?4)"
                  " AND (?2 IS NULL OR ?2 = '/' OR instr(cgroup || '/', ?2 || '/') = 1)"
                  " AND (?3 IS NULL OR instr(job || '.', ?3 || '.') = 1 OR sluid = ?3 COLLATE NOCASE)"
                  " ORDER BY id DESC LIMIT ?6",
                  name_of(query.table)));
  statement.bind(query.uid, query.cgroup, query.job, query.pid, query.before.value_or(INT64_MAX),
                 static_cast<std::int64_t>(query.limit));
  std::vector<Row> rows;
  while (statement.step()) {
    rows.push_back({query.table, statement.number<std::int64_t>(0).value_or(0), statement.text(1), statement.text(2),
                    statement.text(3), statement.text(4), statement.number<uid_t>(5), statement.number<pid_t>(6),
                    statement.text(7)});
  }
  return statement.outcome().map([&] { return std::move(rows); });
}

// A user's own share goes first, so that nobody can push out another's records.
Result<> Database::prune(const Retention& retention) {
  std::string sql = "BEGIN IMMEDIATE;";
  for (const Table table : kTables) {
    sql += fmt::format(
        "DELETE FROM {0} WHERE time < '{1}';"
        "DELETE FROM {0} WHERE id IN (SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY uid ORDER BY id DESC) "
        "AS age FROM {0}) WHERE age > {2});"
        "DELETE FROM {0} WHERE id <= (SELECT id FROM {0} ORDER BY id DESC LIMIT 1 OFFSET {3});",
        name_of(table), format_time(wall_time() - std::chrono::days(retention.days)), retention.rows_per_user,
        retention.rows);
  }
  return execute(sql + "COMMIT");
}

}  // namespace rdmacg::daemon
