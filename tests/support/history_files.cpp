#include "tests/support/history_files.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <filesystem>

#include "base/files.h"
#include "base/json.h"

namespace rdmacg::test {
namespace {

// As release 0.1.0 wrote it. Sites keep these files, so never edit this.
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
)";

WallTime an_hour_ago() {
  static const WallTime kTime = std::chrono::floor<std::chrono::milliseconds>(wall_time()) - std::chrono::hours(1);
  return kTime;
}

WallTime yesterday() { return std::chrono::floor<std::chrono::days>(an_hour_ago()) - std::chrono::days(1); }

std::string literal(const Json& value) {
  if (!value.is_string()) return to_text(value);
  const std::unique_ptr<char, void (*)(void*)> text(sqlite3_mprintf("%Q", value.get<std::string>().c_str()),
                                                    sqlite3_free);
  return text.get();
}

std::string insertion(const char* table, const char* time_field, Json record) {
  // Release 0.1.0 did not have these.
  record.erase("kind");
  record.erase("origin");
  record.erase("cluster");
  std::string sql = fmt::format("INSERT INTO {} VALUES (", table);
  for (const char* field : {"id", time_field, "cgroup", "job", "sluid", "uid", "pid"})
    sql += literal(record.value(field, Json())) + ",";
  return sql + literal(to_text(record)) + ")";
}

}  // namespace

SqlSession::SqlSession(const std::string& path) : handle_(nullptr, sqlite3_close) {
  sqlite3* handle = nullptr;
  sqlite3_open(path.c_str(), &handle);
  handle_.reset(handle);
  sqlite3_busy_timeout(handle, 60'000);
}

std::string SqlSession::operator()(const std::string& sql) {
  const auto print_row = [](void* output, int count, char** values, char** /*names*/) {
    for (int i = 0; i < count; ++i)
      static_cast<std::string*>(output)->append(values[i] == nullptr ? "" : values[i]) += i + 1 == count ? '\n' : '|';
    return 0;
  };
  std::string rows;
  if (sqlite3_exec(handle_.get(), sql.c_str(), print_row, &rows, nullptr) != SQLITE_OK)
    throw std::runtime_error(fmt::format("{}: {}", sql, sqlite3_errmsg(handle_.get())));
  return rows;
}

model::Finished finished_job(std::int64_t number, int devices) {
  model::GroupReport group{.path = fmt::format("/system.slice/slurmstepd.scope/job_{}", number),
                           .kind = model::GroupKind::job,
                           .job = {std::to_string(number), ""},
                           .uid = static_cast<uid_t>(1000 + number % 50),
                           .started = an_hour_ago() - std::chrono::hours(1),
                           .preset = "@slurm-job",
                           .rules = {{"@slurm-job", "*", false}}};
  const Count size = 1 + static_cast<Count>(number) % 100;
  for (int device = 0; device < devices; ++device) {
    model::DeviceUsage& usage = group.devices[fmt::format("mlx5_{}", device)];
    using enum Resource;
    for (const Resource resource : kResources) usage[resource].emplace();
    for (const auto& [resource, peak] : {std::pair{cq, 2 * size},
                                         {qp, 10 * size},
                                         {mr, 30 * size},
                                         {ah, size},
                                         {pd, size},
                                         {hca_object, 44 * size},
                                         {hca_handle, size},
                                         {mr_mem, size << 28}})
      usage[resource] = model::Usage{.peak = peak};
    // As limits per CPU give them.
    for (const Resource resource : {cq, qp, mr, ah}) {
      model::Usage& figures = usage[resource].emplace(usage[resource].value_or(model::Usage()));
      figures.limit = figures.effective_limit = 4096 * (1 + size % 16);
    }
  }
  return {number, "node001", an_hour_ago(), std::move(group)};
}

model::Event refusal_in_job(std::int64_t number) {
  const model::GroupReport group = finished_job(number).group;
  const uid_t uid = group.uid.value_or(0);
  return {.id = number,
          .time = an_hour_ago() - std::chrono::seconds(1),
          .last_time = an_hour_ago() + std::chrono::milliseconds(number),
          .count = 7,
          .total = 7,
          .cause = model::Cause::limit,
          .message = fmt::format("refused qp on mlx5_0: {} holds 64 of 64", group.path),
          .cgroup = group.path + "/step_0",
          .job = group.job,
          .pid = static_cast<pid_t>(4000 + number),
          .uid = uid,
          .command = "solver",
          .device = "mlx5_0",
          .resource = Resource::qp,
          .amount = 1,
          .breach = model::Breach{64, 64, group.path, Resource::hca_object,
                                  model::LimitOrigin{model::LimitOrigin::Kind::rule, "policy.json:3", "@slurm-job"}},
          .error = ENOMEM,
          .holders = {{{64, model::Holder::Identity{group.path, group.job.id, uid, 17, "solver", true}}}}};
}

void write_version1_history(const std::string& path, std::int64_t count,
                            const std::function<model::Finished(std::int64_t)>& record, std::int64_t events) {
  SqlSession sql(path);
  sql(std::string("PRAGMA synchronous = OFF; BEGIN;") + kVersion1);
  for (std::int64_t number = 1; number <= count; ++number) sql(insertion("history", "ended", record(number)));
  for (std::int64_t number = 1; number <= events; ++number)
    sql(insertion("events", "last_time", refusal_in_job(number)));
  sql("COMMIT");
}

// The length stays, so a database of version 1 stays valid.
std::string dated_yesterday(const std::string& path, const std::string& day) {
  std::string text = read_file(path).value();
  const std::string stored = day + "T";
  for (std::size_t at = text.find(stored); at != std::string::npos; at = text.find(stored, at + 1))
    text.replace(at, day.size(), format_time(yesterday()), 0, day.size());
  return text;
}

void copy_dated_yesterday(const std::string& path, const std::string& day, const std::string& copy) {
  std::filesystem::copy_file(path, copy);
  const auto shift = (yesterday() - parse_time(day + "T00:00:00Z").value()) / std::chrono::milliseconds(1);
  SqlSession{copy}(
      fmt::format("UPDATE history SET started = started + {0}, ended = ended + {0};"
                  "UPDATE events SET time = time + {0}, last_time = last_time + {0}",
                  shift));
}

}  // namespace rdmacg::test
