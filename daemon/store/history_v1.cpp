#include "daemon/store/history_v1.h"

#include <fmt/format.h>

#include "base/json.h"
#include "daemon/store/filter.h"
#include "daemon/store/history_tables.h"
#include "model/record_reader.h"

namespace rdmacg::store {
namespace {

// Queries wait for one step at most.
constexpr std::int64_t kRowsPerStep = 200;

template <typename Record>
constexpr const char* kTable = std::is_same_v<Record, model::Event> ? "events" : "history";

// Empty if someone has edited the text into something that is not a record.
template <typename Record>
std::optional<Record> parse_record(const Row& row) {
  try {
    Record record;
    if constexpr (std::is_same_v<Record, model::Event>) {
      Json::parse(row.text(1)).get_to(record);
    } else {
      record = model::parse_finished(row.text(1));
    }
    record.id = row.number(0);
    return record;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

template <typename Record>
std::vector<Record> Version1File::select(const Query& query) {
  if (query.job && model::is_alias(*query.job)) return {};
  Filter filter(query);
  filter.require("id > ?", {std::max(copied_[kTable<Record>], query.after.value_or(0))});
  filter.values.emplace_back(static_cast<std::int64_t>(query.limit));
  std::vector<Record> records;
  database_.run(fmt::format("SELECT id, record FROM {} WHERE {} ORDER BY id DESC LIMIT ?", kTable<Record>, filter.sql),
                filter.values, [&](const Row& row) {
                  if (auto record = parse_record<Record>(row)) records.push_back(std::move(*record));
                });
  return records;
}

template std::vector<model::Event> Version1File::select(const Query&);
template std::vector<model::Finished> Version1File::select(const Query&);

template <typename Record>
std::size_t Version1File::copy_some_of(Sqlite& target, std::map<std::string, std::int64_t>& copied) {
  const std::string table = kTable<Record>;
  std::int64_t& last = copied[table] = target.number("SELECT last_id FROM migration WHERE source = ?", {table});
  std::size_t count = 0;
  database_.run(fmt::format("SELECT id, record FROM {} WHERE id > ? ORDER BY id LIMIT ?", table), {last, kRowsPerStep},
                [&](const Row& row) {
                  ++count;
                  last = row.number(0);
                  if (const auto record = parse_record<Record>(row)) return insert(target, *record);
                  target.run("CREATE TABLE IF NOT EXISTS unreadable (source TEXT, id INTEGER, record TEXT)");
                  target.run("INSERT INTO unreadable VALUES (?, ?, ?)", {table, last, row.text(1)});
                });
  target.run("REPLACE INTO migration VALUES (?, ?)", {table, last});
  return count;
}

bool Version1File::copy_some(Sqlite& target) {
  std::map<std::string, std::int64_t> copied;
  std::size_t most = 0;
  target.transaction([&] {
    target.run("CREATE TABLE IF NOT EXISTS migration (source TEXT PRIMARY KEY, last_id INTEGER)");
    most = std::max(copy_some_of<model::Finished>(target, copied), copy_some_of<model::Event>(target, copied));
  });
  copied_ = std::move(copied);
  return most == kRowsPerStep;
}

}  // namespace rdmacg::store
