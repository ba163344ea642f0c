// Owners for SQLite's handles. Every failure throws SqlError.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

namespace rdmacg::store {

struct SqlError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using SqlValue = std::variant<std::monostate, std::int64_t, std::string>;
using SqlValues = std::vector<SqlValue>;

template <typename Number>
SqlValue number_or_null(const std::optional<Number>& number) {
  return number ? SqlValue(static_cast<std::int64_t>(*number)) : SqlValue();
}

inline SqlValue text_or_null(const std::string& text) { return text.empty() ? SqlValue() : SqlValue(text); }

// One row of a result. NULL reads as 0 or as empty text.
class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

  [[nodiscard]] bool is_null(int column) const;
  [[nodiscard]] bool is_number(int column) const;
  [[nodiscard]] std::int64_t number(int column) const;
  [[nodiscard]] std::string text(int column) const;

 private:
  sqlite3_stmt* statement_;
};

class Sqlite {
 public:
  // `path` is a file that exists, or ":memory:".
  explicit Sqlite(const std::string& path);

  // Empty for a database in memory.
  [[nodiscard]] std::string file_name() const;

  // How long to wait for another program's lock.
  void set_patience(std::chrono::milliseconds patience);

  // Several statements, with no values.
  void run_script(const std::string& sql);
  // One statement. It stays prepared, so `sql` must hold no data. `visit` may run other statements.
  void run(const std::string& sql, const SqlValues& values = {}, const std::function<void(const Row&)>& visit = {});
  // The same; returns the number of rows that it inserted, updated or deleted.
  std::size_t change(const std::string& sql, const SqlValues& values = {});
  // The first column of a result of one row, or 0 if there is none.
  std::int64_t number(const std::string& sql, const SqlValues& values = {});

  // All or none of `work`.
  void transaction(const std::function<void()>& work);

 private:
  struct Close {
    void operator()(sqlite3* handle) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  void check(int status) const;

  std::unique_ptr<sqlite3, Close> handle_;
  std::map<std::string, std::unique_ptr<sqlite3_stmt, Close>> statements_;
};

}  // namespace rdmacg::store
