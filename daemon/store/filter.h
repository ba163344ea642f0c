// A query as SQL. This is the one place that says what a query selects.
#pragma once

#include "daemon/store/query.h"
#include "daemon/store/sqlite.h"

namespace rdmacg::store {

// A condition on the columns id, uid, cgroup, job, sluid and pid, which every version of the file has.
struct Filter {
  explicit Filter(const Query& query);

  // Adds a condition, with a value for each "?" in it.
  void require(std::string_view condition, const SqlValues& its_values);

  std::string sql = "1";
  SqlValues values;
};

}  // namespace rdmacg::store
