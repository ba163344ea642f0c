// A query as SQL.
#pragma once

#include "daemon/store/query.h"
#include "daemon/store/sqlite.h"

namespace rdmacg::store {

// A condition on the columns id, uid, cgroup, job, sluid and pid, which every version of the file has.
// A job's alias also takes the table "aliases". What else a query asks is for history_tables.cpp.
struct Filter {
  explicit Filter(const Query& query);

  // Adds a condition, with a value for each "?" in it.
  void require(std::string_view condition, const SqlValues& its_values);

  std::string sql = "1";
  SqlValues values;
};

// Our globs have only "*". SQLite's also have "?" and "[".
std::string sql_glob(std::string_view glob);

}  // namespace rdmacg::store
