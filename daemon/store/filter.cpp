#include "daemon/store/filter.h"

#include <fmt/format.h>

namespace rdmacg::store {

// Only what was asked for goes into the SQL, and prefixes are ranges, so that SQLite can use its indexes.
// In ASCII "0" follows "/", and "/" follows ".".
Filter::Filter(const Query& query) {
  if (query.before) require("id < ?", {*query.before});
  // With "+", SQLite uses the index of jobs and not that of users, which narrows far less.
  if (query.uid) require(query.job || query.pid ? "+uid = ?" : "uid = ?", {std::int64_t{*query.uid}});
  if (query.pid) require("pid = ?", {std::int64_t{*query.pid}});
  if (const auto& path = query.cgroup; path && path != "/")
    require("cgroup = ? OR (cgroup >= ? AND cgroup < ?)", {*path, *path + "/", *path + "0"});
  if (const auto& job = query.job; job && model::is_alias(*job)) {
    require("job IN (SELECT job FROM aliases WHERE alias GLOB ?)", {*job});
  } else if (job && contains(*job, "/")) {
    // The range lets SQLite use its index, which it cannot for a pattern that is a parameter.
    const std::string start = job->substr(0, job->find('*'));
    require("job >= ? AND job < ? AND job GLOB ?", {start, start + "\x7f", sql_glob(*job)});
  } else if (job) {
    require("job = ? OR (job >= ? AND job < ?) OR sluid = ? COLLATE NOCASE", {*job, *job + ".", *job + "/", *job});
  }
}

std::string sql_glob(std::string_view glob) {
  std::string escaped;
  for (const char c : glob) escaped += c == '?' || c == '[' ? std::string{'[', c, ']'} : std::string{c};
  return escaped;
}

void Filter::require(std::string_view condition, const SqlValues& its_values) {
  sql += fmt::format(" AND ({})", condition);
  values.insert(values.end(), its_values.begin(), its_values.end());
}

bool selects(const Query& query, const model::Event& event) {
  static thread_local Sqlite scratch(":memory:");
  if ((query.job && !event.job.answers_to(*query.job)) || !glob_matches(query.device.value_or("*"), event.device))
    return false;
  const Filter filter({.uid = query.uid, .cgroup = query.cgroup, .pid = query.pid});
  SqlValues values{std::int64_t{event.uid}, std::int64_t{event.pid}, event.cgroup};
  values.insert(values.end(), filter.values.begin(), filter.values.end());
  return scratch.number("SELECT 1 FROM (SELECT ? AS uid, ? AS pid, ? AS cgroup) WHERE " + filter.sql, values) != 0;
}

}  // namespace rdmacg::store
