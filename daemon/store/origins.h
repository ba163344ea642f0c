// A record is known everywhere by its id and its origin, a random name that the history keeps. A copy of the file
// that goes on elsewhere, as on nodes that boot from one image, draws a new origin for the records that it adds.
// A database in memory has none: its records get the file's when they reach it. Failures throw.
#pragma once

#include "daemon/store/sqlite.h"

namespace rdmacg::store {

// Draws an origin for the records to come, unless the latest was drawn here. For within a transaction.
void claim_origin(Sqlite& database);

class Origins {
 public:
  explicit Origins(Sqlite& database);

  // These are empty where there is none yet.
  [[nodiscard]] std::string of_record(std::int64_t id) const;
  [[nodiscard]] const std::string& of_new_records() const { return own_; }

 private:
  std::vector<std::pair<std::int64_t, std::string>> in_order_;  // each with its first id
  std::string own_;
};

}  // namespace rdmacg::store
