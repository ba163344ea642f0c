// The SQLite file of finished cgroups and of events. Its schema is in docs/daemon.md.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <vector>

#include "base/result.h"

struct sqlite3;

namespace rdmacg::daemon {

enum class Table { history, events };

// A record, and the parts of it that queries select on. Ids rise with time.
struct Row {
  Table table;
  std::int64_t id;
  std::string time;
  std::string cgroup;
  std::string job;
  std::string sluid;
  std::optional<uid_t> uid;
  std::optional<pid_t> pid;
  std::string record;
};

struct Query {
  Table table;
  std::optional<uid_t> uid;
  std::optional<std::string> cgroup;  // and what is below it
  std::optional<std::string> job;
  std::optional<pid_t> pid;
  std::optional<std::int64_t> before;
  std::size_t limit = 100;
};

struct Retention {
  int days = 90;
  std::size_t rows = 200'000;  // in each table
  std::size_t rows_per_user = 20'000;
};

class Database {
 public:
  // Writes nothing to a file that is damaged, foreign or of a later version.
  static Result<Database> open(const std::string& path);

  // All or none. A row replaces one with the same id.
  Result<> put(const std::vector<Row>& rows);
  // The newest first.
  Result<std::vector<Row>> select(const Query& query);
  Result<> prune(const Retention& retention);

 private:
  struct Close {
    void operator()(sqlite3* handle) const;
  };

  explicit Database(sqlite3* handle) : handle_(handle) {}

  Result<> execute(const std::string& sql);
  Result<std::string> value_of(const std::string& sql);
  Result<> prepare_schema();

  std::unique_ptr<sqlite3, Close> handle_;
};

}  // namespace rdmacg::daemon
