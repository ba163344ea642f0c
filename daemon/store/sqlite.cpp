#include "daemon/store/sqlite.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <cstring>

namespace rdmacg::store {
namespace {

int bind_value(sqlite3_stmt* statement, int index, const SqlValue& value) {
  if (const auto* number = std::get_if<std::int64_t>(&value)) return sqlite3_bind_int64(statement, index, *number);
  if (const auto* text = std::get_if<std::string>(&value))
    return sqlite3_bind_text64(statement, index, text->data(), text->size(), nullptr, SQLITE_UTF8);
  return sqlite3_bind_null(statement, index);
}

}  // namespace

bool Row::is_null(int column) const { return sqlite3_column_type(statement_, column) == SQLITE_NULL; }

bool Row::is_number(int column) const { return sqlite3_column_type(statement_, column) == SQLITE_INTEGER; }

std::int64_t Row::number(int column) const { return sqlite3_column_int64(statement_, column); }

std::string Row::text(int column) const {
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement_, column));
  return text == nullptr ? "" : std::string(text, sqlite3_column_bytes(statement_, column));
}

void Sqlite::Close::operator()(sqlite3* handle) const { sqlite3_close_v2(handle); }

void Sqlite::Close::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Sqlite::Sqlite(const std::string& path) {
  sqlite3* handle = nullptr;
  const int status = sqlite3_open_v2(path.c_str(), &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(handle);
  check(status);
  set_patience(std::chrono::milliseconds(100));
  run_script("PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY");
}

void Sqlite::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_DONE) return;
  const std::string message = sqlite3_errmsg(handle_.get());
  const int cause = status == SQLITE_IOERR || status == SQLITE_CANTOPEN ? sqlite3_system_errno(handle_.get()) : 0;
  throw SqlError(cause == 0 ? message : fmt::format("{} ({})", message, std::strerror(cause)));
}

std::string Sqlite::file_name() const {
  const char* name = sqlite3_db_filename(handle_.get(), "main");
  return name == nullptr ? "" : name;
}

void Sqlite::set_patience(std::chrono::milliseconds patience) {
  sqlite3_busy_timeout(handle_.get(), static_cast<int>(patience.count()));
}

void Sqlite::run_script(const std::string& sql) {
  check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Sqlite::run(const std::string& sql, const SqlValues& values, const std::function<void(const Row&)>& visit) {
  auto& prepared = statements_[sql];
  if (!prepared) {
    sqlite3_stmt* made = nullptr;
    check(sqlite3_prepare_v2(handle_.get(), sql.c_str(), -1, &made, nullptr));
    prepared.reset(made);
  }
  // A statement that is not reset keeps its lock on the file.
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared.get(), sqlite3_reset);
  int index = 0;
  for (const SqlValue& value : values) check(bind_value(statement.get(), ++index, value));
  int status = SQLITE_ROW;
  while ((status = sqlite3_step(statement.get())) == SQLITE_ROW) {
    if (visit) visit(Row(statement.get()));
  }
  check(status);
}

std::size_t Sqlite::change(const std::string& sql, const SqlValues& values) {
  run(sql, values);
  return sqlite3_changes(handle_.get());
}

std::int64_t Sqlite::number(const std::string& sql, const SqlValues& values) {
  std::int64_t result = 0;
  run(sql, values, [&](const Row& row) { result = row.number(0); });
  return result;
}

void Sqlite::transaction(const std::function<void()>& work) {
  run("BEGIN IMMEDIATE");
  try {
    work();
    run("COMMIT");
  } catch (...) {
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

}  // namespace rdmacg::store
