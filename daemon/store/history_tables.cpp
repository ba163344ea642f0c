#include "daemon/store/history_tables.h"

#include <fmt/format.h>

#include "base/json.h"
#include "daemon/store/filter.h"
#include "daemon/store/origins.h"

namespace rdmacg::store {
namespace {

using model::Usage;

// Most jobs have the same rules and limits, so each set of them is stored once. `newest` is the id of the
// last record that refers to a set, which tells when it can go without a search of the records.
constexpr const char* kSchema = R"(
CREATE TABLE profiles (profile INTEGER PRIMARY KEY, host TEXT NOT NULL, kind TEXT NOT NULL, preset TEXT NOT NULL,
  rules TEXT NOT NULL, newest INTEGER NOT NULL, UNIQUE (host, kind, preset, rules));
CREATE TABLE limit_sets (limit_set INTEGER PRIMARY KEY, limits TEXT NOT NULL UNIQUE, newest INTEGER NOT NULL);
CREATE TABLE history (id INTEGER PRIMARY KEY, started INTEGER, ended INTEGER NOT NULL, cgroup TEXT NOT NULL,
  job TEXT, sluid TEXT, uid INTEGER, profile INTEGER NOT NULL REFERENCES profiles);
CREATE TABLE peaks (id INTEGER NOT NULL REFERENCES history, device TEXT NOT NULL,
  limit_set INTEGER NOT NULL REFERENCES limit_sets, refused TEXT, would_refuse TEXT,
  PRIMARY KEY (id, device)) WITHOUT ROWID;
CREATE TRIGGER delete_peaks AFTER DELETE ON history BEGIN DELETE FROM peaks WHERE id = old.id; END;
CREATE TABLE events (id INTEGER PRIMARY KEY, time INTEGER NOT NULL, last_time INTEGER NOT NULL, cgroup TEXT NOT NULL,
  job TEXT, sluid TEXT, uid INTEGER NOT NULL, pid INTEGER NOT NULL, command TEXT NOT NULL, cause TEXT NOT NULL,
  device TEXT NOT NULL, resource TEXT NOT NULL, total INTEGER NOT NULL, message TEXT NOT NULL, details TEXT NOT NULL);
CREATE INDEX events_by_pid ON events (pid);
)";

// What not every record has.
constexpr const char* kDetailsSchema = R"(
CREATE TABLE IF NOT EXISTS details (id INTEGER PRIMARY KEY REFERENCES history, totals TEXT, timeline TEXT,
  labels TEXT, request TEXT, cpus INTEGER, overlaps INTEGER NOT NULL, alias TEXT);
CREATE TRIGGER IF NOT EXISTS delete_details AFTER DELETE ON history BEGIN DELETE FROM details WHERE id = old.id; END;
CREATE TABLE IF NOT EXISTS aliases (alias TEXT NOT NULL, job TEXT NOT NULL, PRIMARY KEY (alias, job)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS connections (id INTEGER PRIMARY KEY REFERENCES history, connections TEXT NOT NULL);
CREATE TRIGGER IF NOT EXISTS delete_connections AFTER DELETE ON history
  BEGIN DELETE FROM connections WHERE id = old.id; END;
)";

constexpr const char* kIndexes = R"(
CREATE INDEX {0}_by_time ON {0} ({1});
CREATE INDEX {0}_by_user ON {0} (uid);
CREATE INDEX {0}_by_job ON {0} (job);
CREATE INDEX {0}_by_sluid ON {0} (sluid COLLATE NOCASE) WHERE sluid IS NOT NULL;
)";

struct RecordTable {
  const char* name;
  const char* time_column;
};
constexpr std::array kRecordTables{RecordTable{"history", "ended"}, RecordTable{"events", "last_time"}};

// An event's fields that have a column, in the table's order. All others are in `details`.
constexpr std::array kEventColumns{"id",  "time",    "last_time", "cgroup", "job",      "sluid", "uid",
                                   "pid", "command", "cause",     "device", "resource", "total", "message"};

constexpr std::array kLimitFields{
    std::pair{"limit", &Usage::limit}, std::pair{"effective_limit", &Usage::effective_limit},
    std::pair{"observed_limit", &Usage::observed_limit}, std::pair{"kernel_limit", &Usage::kernel_limit}};

std::int64_t to_milliseconds(WallTime time) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(time.time_since_epoch()).count();
}

WallTime from_milliseconds(std::int64_t count) { return WallTime(std::chrono::milliseconds(count)); }

// ", cq, qp" and so on.
std::string resource_columns() {
  std::string sql;
  for (const Resource resource : kResources) sql += fmt::format(", {}", key_of(resource));
  return sql;
}

std::string placeholders(std::size_t count) {
  std::string sql = "?";
  while (--count != 0) sql += ", ?";
  return sql;
}

// The row of `table` that has `values` in `columns`; it is made if there is none.
std::int64_t shared_row(Sqlite& database, const char* table, const char* columns, SqlValues values, std::int64_t id) {
  const std::string marks = placeholders(values.size());
  const std::int64_t row =
      database.number(fmt::format("SELECT rowid FROM {} WHERE ({}) = ({})", table, columns, marks), values);
  if (row != 0) {
    database.run(fmt::format("UPDATE {} SET newest = ?1 WHERE rowid = ?2 AND newest < ?1", table), {id, row});
    return row;
  }
  values.emplace_back(id);
  database.run(fmt::format("INSERT INTO {} ({}, newest) VALUES ({}, ?)", table, columns, marks), values);
  return database.number("SELECT last_insert_rowid()");
}

// Such as {"qp":3}, or NULL if all are 0.
SqlValue counts_text(const model::DeviceUsage& usage, Count Usage::*field) {
  Json counts;
  for (const Resource resource : kResources) {
    if (const Count count = usage[resource].value_or(Usage()).*field; count != 0) counts[key_of(resource)] = count;
  }
  return counts.is_null() ? SqlValue() : SqlValue(to_text(counts));
}

std::string limits_text(const model::DeviceUsage& usage) {
  Json limits = Json::object();
  for (const Resource resource : kResources) {
    for (const auto& [name, field] : kLimitFields) {
      if (const auto limit = usage[resource].value_or(Usage()).*field) limits[key_of(resource)][name] = *limit;
    }
  }
  return to_text(limits);
}

void insert_peaks(Sqlite& database, std::int64_t id, const std::string& device, const model::DeviceUsage& usage) {
  SqlValues values{id, device, shared_row(database, "limit_sets", "limits", {limits_text(usage)}, id),
                   counts_text(usage, &Usage::refused), counts_text(usage, &Usage::would_refuse)};
  for (const auto& each : usage.values) values.push_back(number_or_null(each ? each->peak : std::optional<Count>()));
  static const std::string kSql =
      fmt::format("INSERT INTO peaks (id, device, limit_set, refused, would_refuse{}) VALUES ({})", resource_columns(),
                  placeholders(values.size()));
  database.run(kSql, values);
}

// Many records have the same rules and limits, which are then parsed once.
class Parsed {
 public:
  const Json& operator()(const std::string& text) {
    const auto known = by_text_.find(text);
    return known != by_text_.end() ? known->second : by_text_[text] = Json::parse(text);
  }

 private:
  std::map<std::string, Json> by_text_;
};

std::map<std::string, model::DeviceUsage> select_devices(Sqlite& database, std::int64_t id, Parsed& parsed) {
  static const std::string kSql = fmt::format(
      "SELECT device, limits, ifnull(refused, '{{}}'), ifnull(would_refuse, '{{}}'){}"
      " FROM peaks JOIN limit_sets USING (limit_set) WHERE id = ?",
      resource_columns());
  std::map<std::string, model::DeviceUsage> devices;
  database.run(kSql, {id}, [&](const Row& row) {
    model::DeviceUsage& device = devices[row.text(0)];
    const Json& limits = parsed(row.text(1));
    const Json& refused = parsed(row.text(2));
    const Json& would_refuse = parsed(row.text(3));
    int column = 3;
    for (const Resource resource : kResources) {
      if (row.is_null(++column)) continue;
      const char* key = key_of(resource);
      Usage usage{.peak = static_cast<Count>(row.number(column)),
                  .refused = refused.value(key, Count{0}),
                  .would_refuse = would_refuse.value(key, Count{0})};
      if (const auto own = limits.find(key); own != limits.end()) {
        for (const auto& [name, field] : kLimitFields) usage.*field = optional_field<Count>(*own, name);
      }
      device[resource] = usage;
    }
  });
  return devices;
}

void insert_alias(Sqlite& database, const model::JobName& job) {
  if (!job.alias.empty()) database.run("INSERT OR IGNORE INTO aliases VALUES (?, ?)", {job.alias, job.label()});
}

// What is taken for a record without details, as are all those of earlier releases.
bool seems_to_overlap(const model::GroupReport& group) {
  return group.kind != model::GroupKind::job && (!group.job.empty() || group.preset == "@user");
}

// The totals are as {"rxe0":{"qp":[CREATED,HELD_AT_END,HELD_SECONDS]}}, without the resources of which none was
// created.
void insert_details(Sqlite& database, std::int64_t id, const model::GroupReport& group) {
  Json totals;
  for (const auto& [device, usage] : group.devices) {
    for (const Resource resource : kResources) {
      const Usage figures = usage[resource].value_or(Usage());
      if (figures.created.value_or(0) != 0)
        totals[device][key_of(resource)] = {*figures.created, figures.held_at_end.value_or(0),
                                            figures.held_seconds.value_or(0)};
    }
  }
  if (totals.is_null() && group.labels.empty() && !group.cpus && group.overlaps == seems_to_overlap(group)) return;
  database.run("INSERT INTO details VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
               {id, totals.is_null() ? SqlValue() : SqlValue(to_text(totals)),
                group.timeline ? SqlValue(to_text(*group.timeline)) : SqlValue(), to_text(group.labels),
                text_or_null(group.request), number_or_null(group.cpus), std::int64_t{group.overlaps},
                text_or_null(group.job.alias)});
  insert_alias(database, group.job);
}

void read_totals(Json totals, model::GroupReport& group) {
  for (auto& [device, usage] : group.devices) {
    for (const Resource resource : kResources) {
      if (!usage[resource]) continue;
      const Json& figures = totals[device][key_of(resource)];
      const auto figure = [&](std::size_t index) { return figures.is_null() ? 0 : figures.at(index).get<Count>(); };
      usage[resource]->created = figure(0);
      usage[resource]->held_at_end = figure(1);
      usage[resource]->held_seconds = figure(2);
    }
  }
}

void select_details(Sqlite& database, std::int64_t id, bool with_timeline, model::GroupReport& group) {
  group.overlaps = seems_to_overlap(group);
  database.run("SELECT totals, timeline, labels, request, cpus, overlaps, alias FROM details WHERE id = ?", {id},
               [&](const Row& row) {
                 if (!row.is_null(0)) read_totals(Json::parse(row.text(0)), group);
                 if (with_timeline && !row.is_null(1)) group.timeline = Json::parse(row.text(1)).get<model::Timeline>();
                 Json::parse(row.text(2)).get_to(group.labels);
                 group.request = row.text(3);
                 if (!row.is_null(4)) group.cpus = row.number(4);
                 group.overlaps = row.number(5) != 0;
                 group.job.alias = row.text(6);
               });
  database.run("SELECT connections FROM connections WHERE id = ?", {id},
               [&](const Row& row) { Json::parse(row.text(0)).get_to(group.connections); });
}

// Selects the newest rows of `table` that the query asks for.
void run_query(Sqlite& database, std::string_view columns, std::string_view table, const Query& query,
               const std::function<void(const Row&)>& visit) {
  const bool is_events = table == "events";
  Filter filter(query);
  // With "+", SQLite reads the rows in the order of their ids, and can stop at the limit.
  if (query.since) filter.require(is_events ? "+last_time >= ?" : "+ended >= ?", {to_milliseconds(*query.since)});
  if (query.device) {
    filter.require(
        is_events ? "device GLOB ?" : "EXISTS (SELECT 1 FROM peaks WHERE peaks.id = history.id AND device GLOB ?)",
        {sql_glob(*query.device)});
  }
  if (query.after && query.repeated_after) {
    filter.require("id > ? OR id IN (SELECT id FROM events WHERE last_time > ?)",
                   {*query.after, to_milliseconds(*query.repeated_after)});
  } else if (query.after) {
    filter.require("id > ?", {*query.after});
  }
  filter.values.emplace_back(static_cast<std::int64_t>(query.limit));
  // Without the "+", SQLite would read every row in order to save itself the sorting of a job's few.
  database.run(fmt::format("SELECT {} FROM {} WHERE {} ORDER BY {}id DESC LIMIT ?", columns, table, filter.sql,
                           query.job ? "+" : ""),
               filter.values, visit);
}

std::size_t prune_table(Sqlite& database, const RecordTable& table, const Retention& retention, std::size_t most) {
  std::size_t deleted = 0;
  const auto delete_first = [&](std::size_t count, const std::string& which, SqlValues values) {
    values.emplace_back(static_cast<std::int64_t>(std::min(count, most - deleted)));
    deleted += database.change(
        fmt::format("DELETE FROM {0} WHERE id IN (SELECT id FROM {0} {1} LIMIT ?)", table.name, which), values);
  };
  delete_first(most, fmt::format("WHERE {} < ?", table.time_column),
               {to_milliseconds(wall_time() - std::chrono::days(retention.days))});

  // Users over their share lose records first, so that nobody can push out the records of others.
  std::vector<std::pair<SqlValue, std::size_t>> surplus;
  database.run(fmt::format("SELECT uid, count(*) - ?1 FROM {} GROUP BY uid HAVING count(*) > ?1", table.name),
               {static_cast<std::int64_t>(retention.rows_per_user)}, [&](const Row& row) {
                 surplus.emplace_back(row.is_null(0) ? SqlValue() : SqlValue(row.number(0)), row.number(1));
               });
  for (const auto& [uid, count] : surplus) delete_first(count, "WHERE uid IS ? ORDER BY id", {uid});

  const auto rows = static_cast<std::size_t>(database.number(fmt::format("SELECT count(*) FROM {}", table.name)));
  if (rows > retention.rows) delete_first(rows - retention.rows, "ORDER BY id", {});
  return deleted;
}

}  // namespace

void prepare_tables(Sqlite& database) {
  const auto has_column = [&](Resource resource) {
    return database.number("SELECT 1 FROM pragma_table_info('peaks') WHERE name = ?", {key_of(resource)}) != 0;
  };
  const bool has_details = database.number("SELECT 1 FROM sqlite_master WHERE name = 'connections'") != 0;
  if (has_details && std::ranges::all_of(kResources, has_column)) return;
  // It must be chosen before the first table. With it, the file shrinks when records are deleted.
  database.run_script("PRAGMA auto_vacuum = FULL");
  database.transaction([&] {
    if (database.number("PRAGMA user_version") == 0) {
      database.run_script(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}; {}", kApplicationId,
                                      kHistoryVersion, kSchema));
      for (const auto& [name, time_column] : kRecordTables)
        database.run_script(fmt::format(kIndexes, name, time_column));
      // An older file may be damaged, so it gets its origin only with the first change that it would get anyway.
      claim_origin(database);
    }
    database.run_script(kDetailsSchema);
    for (const Resource resource : kResources) {
      if (!has_column(resource)) database.run_script(fmt::format("ALTER TABLE peaks ADD {} INTEGER", key_of(resource)));
    }
  });
}

void insert(Sqlite& database, const model::Event& event) {
  Json details = event;
  details.erase("record_origin");
  details["time"] = to_milliseconds(event.time);
  details["last_time"] = to_milliseconds(event.last_time);
  SqlValues values;
  for (const char* column : kEventColumns) {
    const Json& field = details.at(column);
    values.push_back(field.is_null()     ? SqlValue()
                     : field.is_string() ? SqlValue(field.get<std::string>())
                                         : SqlValue(field.get<std::int64_t>()));
    details.erase(column);
  }
  values.emplace_back(to_text(details));
  database.run(fmt::format("REPLACE INTO events VALUES ({})", placeholders(values.size())), values);
  insert_alias(database, event.job);
}

template <>
std::vector<model::Event> select(Sqlite& database, const Query& query) {
  std::vector<model::Event> events;
  const Origins origins(database);
  run_query(database, "*", "events", query, [&](const Row& row) {
    Json json = Json::parse(row.text(kEventColumns.size()));
    int column = 0;
    for (const char* name : kEventColumns) {
      json[name] = row.is_number(column) ? Json(row.number(column)) : Json(row.text(column));
      ++column;
    }
    for (const char* name : {"time", "last_time"}) json[name] = format_time(from_milliseconds(json[name]));
    events.emplace_back(json.get<model::Event>()).record_origin = origins.of_record(row.number(0));
  });
  return events;
}

void insert(Sqlite& database, const model::Finished& record) {
  const model::GroupReport& group = record.group;
  const std::int64_t profile =
      shared_row(database, "profiles", "host, kind, preset, rules",
                 {record.host, name_of(group.kind), group.preset, to_text(group.rules)}, record.id);
  const SqlValues values{record.id,
                         group.started ? SqlValue(to_milliseconds(*group.started)) : SqlValue(),
                         to_milliseconds(record.ended),
                         group.path,
                         text_or_null(group.job.label()),
                         text_or_null(group.job.sluid),
                         number_or_null(group.uid),
                         profile};
  if (database.change("INSERT OR IGNORE INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values) == 0) return;
  for (const auto& [device, usage] : group.devices) insert_peaks(database, record.id, device, usage);
  insert_details(database, record.id, group);
  if (!group.connections.empty())
    database.run("INSERT INTO connections VALUES (?, ?)", {record.id, to_text(group.connections)});
}

template <>
std::vector<model::Finished> select(Sqlite& database, const Query& query) {
  std::vector<model::Finished> records;
  Parsed parsed;
  const Origins origins(database);
  run_query(database, "id, started, ended, cgroup, job, sluid, uid, host, kind, preset, rules",
            "history CROSS JOIN profiles USING (profile)", query, [&](const Row& row) {
              model::GroupReport group{.path = row.text(3),
                                       .kind = model::group_kind_named(row.text(8)),
                                       .job = model::JobName::from_label(row.text(4), row.text(5)),
                                       .preset = row.text(9),
                                       .rules = parsed(row.text(10)).get<std::vector<model::RuleMatch>>(),
                                       .devices = select_devices(database, row.number(0), parsed)};
              select_details(database, row.number(0), query.with_timelines, group);
              if (!row.is_null(1)) group.started = from_milliseconds(row.number(1));
              if (!row.is_null(6)) group.uid = static_cast<uid_t>(row.number(6));
              records.push_back({row.number(0), row.text(7), from_milliseconds(row.number(2)), std::move(group),
                                 origins.of_record(row.number(0))});
            });
  return records;
}

std::size_t prune(Sqlite& database, const Retention& retention, std::size_t most) {
  std::size_t deleted = 0;
  database.transaction([&] {
    claim_origin(database);
    for (const RecordTable& table : kRecordTables) deleted += prune_table(database, table, retention, most - deleted);
    for (const char* shared : {"profiles", "limit_sets"})
      database.run(
          fmt::format("DELETE FROM {} WHERE newest < ifnull((SELECT min(id) FROM history), newest + 1)", shared));
    if (deleted == 0) return;
    database.run(
        "DELETE FROM aliases WHERE NOT EXISTS (SELECT 1 FROM history WHERE job = aliases.job)"
        " AND NOT EXISTS (SELECT 1 FROM events WHERE job = aliases.job)");
  });
  return deleted;
}

}  // namespace rdmacg::store
