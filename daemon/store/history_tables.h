// The tables of history.db, version 2. docs/daemon.md describes them. Failures throw.
#pragma once

#include "daemon/store/query.h"
#include "daemon/store/retention.h"
#include "daemon/store/sqlite.h"
#include "model/group_report.h"

namespace rdmacg::store {

inline constexpr int kApplicationId = 0x52444347;  // "RDCG"
inline constexpr int kHistoryVersion = 2;

// Makes the tables in an empty database, or else adds the columns and tables that are new. An earlier release
// can still use a file that has them, so they need no new version.
void prepare_tables(Sqlite& database);

// Call claim_origin() first, in the same transaction.
// An event replaces one with the same id. A finished group never changes, so a second copy is ignored.
void insert(Sqlite& database, const model::Event& event);
void insert(Sqlite& database, const model::Finished& record);

// Newest first, each with its origin; see origins.h.
template <typename Record>
std::vector<Record> select(Sqlite& database, const Query& query);
template <>
std::vector<model::Event> select(Sqlite& database, const Query& query);
template <>
std::vector<model::Finished> select(Sqlite& database, const Query& query);

// Deletes at most `most` records that are too old or too many, and returns their number.
std::size_t prune(Sqlite& database, const Retention& retention, std::size_t most);

}  // namespace rdmacg::store
