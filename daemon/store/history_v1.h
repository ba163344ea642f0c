// A history.db of version 1, which holds each record as JSON. It is only ever read. Failures throw.
#pragma once

#include "daemon/store/query.h"
#include "daemon/store/sqlite.h"

namespace rdmacg::store {

class Version1File {
 public:
  explicit Version1File(Sqlite database) : database_(std::move(database)) {}

  // Newest first, and only those that have not been copied yet.
  template <typename Record>
  std::vector<Record> select(const Query& query);

  // Copies the oldest records that `target` lacks, and returns false once there are none. The same transaction
  // notes in `target` how far it got, so that the next daemon goes on from there.
  bool copy_some(Sqlite& target);

 private:
  template <typename Record>
  std::size_t copy_some_of(Sqlite& target, std::map<std::string, std::int64_t>& copied);

  Sqlite database_;
  std::map<std::string, std::int64_t> copied_;  // the last id, by table
};

}  // namespace rdmacg::store
