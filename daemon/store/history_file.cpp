#include "daemon/store/history_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/fd.h"
#include "base/files.h"
#include "daemon/store/origins.h"

namespace rdmacg::store {
namespace {

using namespace std::chrono_literals;

constexpr Retention kInMemory{.days = 3650, .rows = 8192, .rows_per_user = 4096};
constexpr std::size_t kRowsBetweenPrunes = 512;
constexpr std::size_t kRowsPerPrune = 1000;

// SQLite's failures, and those of JSON that someone has edited, are exceptions until here.
template <typename Work>
auto attempt(const Work& work) -> Result<decltype(work())> {
  try {
    return Result<>().map(work);
  } catch (const std::exception& error) {
    return failure("{}", error.what());
  }
}

// All zero if there is no such file.
struct stat stat_of(const std::string& path) {
  struct stat file {};
  stat(path.c_str(), &file);
  return file;
}

bool is_unchanged(const struct stat& a, const struct stat& b) {
  return a.st_ino == b.st_ino && a.st_mtim.tv_sec == b.st_mtim.tv_sec && a.st_mtim.tv_nsec == b.st_mtim.tv_nsec;
}

// A file that was moved away leaves its log behind, and a program that has it open goes on using that.
void remove_log(const std::string& path) {
  for (const char* ending : {"-wal", "-shm"}) unlink((path + ending).c_str());
}

// The file holds every user's jobs, so make it private before SQLite would make it readable.
Sqlite open_private(const std::string& path) {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  if (mknod(path.c_str(), S_IFREG | 0600, 0) == 0) {
    remove_log(path);
  } else if (errno != EEXIST) {
    throw SqlError(std::strerror(errno));
  }
  return Sqlite(path);
}

// 0 for an empty file.
std::int64_t version_of(Sqlite& database) {
  if (database.number("SELECT count(*) FROM sqlite_master") == 0) return 0;
  if (database.number("PRAGMA application_id") != kApplicationId) throw SqlError("it is another program's database");
  const std::int64_t version = database.number("PRAGMA user_version");
  if (version < 1 || version > kHistoryVersion) throw SqlError("it is from a later rdmacg");
  return version;
}

// With a write-ahead log, no reader holds up a record, and no record holds up a reader.
void use_log(Sqlite& database) { database.run_script("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"); }

void insert_all(Sqlite& database, const Batch& batch) {
  for (const auto& [id, event] : batch.events) insert(database, event);
  for (const model::Finished& record : batch.finished) insert(database, record);
}

template <typename Record>
void copy_all(Sqlite& from, Sqlite& to) {
  for (const Record& record : select<Record>(from, {.limit = kInMemory.rows, .with_timelines = true}))
    insert(to, record);
}

void replace_by(const std::string& path, const std::string& draft) {
  // Opening the draft brings in what a crash left in its log, and leaving that mode makes it one file.
  Sqlite(draft).run_script("PRAGMA journal_mode = DELETE");
  if (rename(draft.c_str(), path.c_str()) != 0) throw SqlError(std::strerror(errno));
  const Fd folder(::open(std::filesystem::path(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  fsync(folder.get());
}

}  // namespace

// Tried again at each use, so moving a damaged file away or freeing the disk is all that it takes.
void HistoryFile::open() {
  const struct stat now = stat_of(path_);
  if (now.st_ino != opened_.st_ino || (version1_ && !file_exists(draft_path()))) {
    version1_.reset();
    file_.reset();
    being_checked_.reset();
    status_.migration_problem.clear();
  }
  if (file_) return;
  if (rejection_ && is_unchanged(rejection_->file, now)) throw SqlError(rejection_->reason);
  // Someone has taken away the file that was being migrated. The draft has the records since.
  if (!file_exists(path_) && file_exists(draft_path())) replace_by(path_, draft_path());

  Sqlite database = open_private(path_);
  opened_ = stat_of(path_);
  const std::int64_t version = version_of(database);
  if (version == 1) {
    version1_.emplace(std::move(database));
    database = open_private(draft_path());
  }
  prepare_tables(database);
  use_log(database);
  if (version == kHistoryVersion) status_.to_check = being_checked_ = std::make_shared<Sqlite>(path_);
  if (version == 1) status_.notice = fmt::format("converting {} to version {}", path_, kHistoryVersion);
  file_ = std::move(database);
}

Result<> HistoryFile::check(Sqlite& database) {
  return attempt([&] {
    database.run("PRAGMA quick_check(1)", {}, [](const Row& row) {
      if (row.text(0) != "ok") throw SqlError("it is damaged");
    });
  });
}

HistoryFile::Status HistoryFile::checked(const std::shared_ptr<Sqlite>& database, const Result<>& verdict) {
  if (database == being_checked_) {
    being_checked_.reset();
    if (!verdict) {
      file_.reset();
      rejection_ = {stat_of(path_), verdict.error()};
    }
  }
  return put({});
}

// An event that is stored already keeps its holders and its cause, which could not be found again.
void HistoryFile::drop_repeats(Batch& batch) {
  for (const std::int64_t id : batch.replayed_events) {
    std::vector<model::Event> stored = store::select<model::Event>(*file_, {.before = id + 1, .after = id - 1});
    if (stored.empty()) continue;
    model::Event& replayed = batch.events.at(id);
    if (replayed.total > stored[0].total) {
      stored[0].count = stored[0].total = replayed.total;
      stored[0].last_time = std::max(stored[0].last_time, replayed.last_time);
    }
    replayed = std::move(stored[0]);
  }
  std::erase_if(batch.finished, [&](const model::Finished& record) {
    const auto ended = std::chrono::floor<std::chrono::milliseconds>(record.ended).time_since_epoch().count();
    return batch.replayed_finished.contains(record.id) &&
           file_->number("SELECT 1 FROM history WHERE ended = ? AND cgroup = ?", {ended, record.group.path}) != 0;
  });
}

void HistoryFile::write(const Batch& batch) {
  if (!memory_ && batch.size() == 0) return;
  file_->transaction([&] {
    claim_origin(*file_);
    if (memory_) {
      copy_all<model::Event>(*memory_, *file_);
      copy_all<model::Finished>(*memory_, *file_);
    }
    insert_all(*file_, batch);
  });
  since_prune_ += memory_ ? kRowsBetweenPrunes : batch.size();
  memory_.reset();
}

void HistoryFile::keep_in_memory(const Batch& batch) {
  if (batch.size() == 0) return;
  const Result<std::size_t> pushed_out = attempt([&] {
    if (!memory_) prepare_tables(memory_.emplace(":memory:"));
    memory_->transaction([&] { insert_all(*memory_, batch); });
    return prune(*memory_, kInMemory, batch.size());
  });
  status_.lost += pushed_out.value_or(batch.size());
}

HistoryFile::Status HistoryFile::put(Batch batch) {
  const Result<> outcome = attempt([&] {
    open();
    drop_repeats(batch);
    if (!being_checked_) write(batch);
  });
  if (!outcome || being_checked_) keep_in_memory(batch);
  status_.problem = outcome ? "" : fmt::format("cannot use {}: {}", path_, outcome.error());
  return take_status();
}

// Returns whether there is more to copy.
bool HistoryFile::migrate() {
  if (version1_->copy_some(*file_)) return true;
  const bool has_unreadable = file_->number("SELECT 1 FROM sqlite_master WHERE name = 'unreadable'") != 0;
  version1_.reset();
  file_.reset();
  replace_by(path_, draft_path());
  // It was all written here, so it needs no check.
  Sqlite database(path_);
  use_log(database);
  database.run("DROP TABLE migration");
  file_ = std::move(database);
  opened_ = stat_of(path_);
  status_.notice = fmt::format("converted {} to version {}{}", path_, kHistoryVersion,
                               has_unreadable ? "; rows that were not records are in its table \"unreadable\"" : "");
  return false;
}

// Returns whether there is more to delete.
bool HistoryFile::prune_if_due() {
  const auto now = std::chrono::steady_clock::now();
  if (since_prune_ < kRowsBetweenPrunes && now < next_prune_) return false;
  if (prune(*file_, retention_, kRowsPerPrune) == kRowsPerPrune) return true;
  since_prune_ = 0;
  next_prune_ = now + 1h;
  return false;
}

HistoryFile::Status HistoryFile::tidy() {
  status_ = put({});
  if (!status_.problem.empty() || being_checked_) return take_status();
  if (version1_) {
    const Result<bool> more = attempt([&] { return migrate(); });
    status_.migration_problem = more ? "" : fmt::format("cannot convert {}: {}", path_, more.error());
    status_.has_work = more.has_value();
    return take_status();
  }
  const Result<> outcome = attempt([&] {
    status_.has_work = prune_if_due();
    // After this the records outlast a power cut, and a copy of history.db alone has them all.
    if (!status_.has_work) file_->run("PRAGMA wal_checkpoint(TRUNCATE)");
  });
  if (!outcome) status_.problem = fmt::format("cannot use {}: {}", path_, outcome.error());
  return take_status();
}

HistoryFile::Status HistoryFile::close(const Batch& batch) {
  Status status = put(batch);
  if (memory_) {
    status_.lost = status.lost;
    if (file_) file_->set_patience(5s);
    status = file_ && being_checked_ ? checked(std::shared_ptr(being_checked_), check(*file_)) : put({});
  }
  if (memory_) status.lost += memory_->number("SELECT (SELECT count(*) FROM history) + (SELECT count(*) FROM events)");
  return status;
}

HistoryFile::Status HistoryFile::take_status() {
  status_.is_behind = memory_.has_value();
  return std::exchange(status_, {.problem = status_.problem, .migration_problem = status_.migration_problem});
}

template <typename Record>
Result<std::vector<Record>> HistoryFile::select(const Query& query) {
  std::map<std::int64_t, Record> by_id;
  const auto add = [&](std::vector<Record> records) {
    for (Record& record : records) by_id[record.id] = std::move(record);
  };
  // Later sources have the later copy of an event.
  Result<> outcome = version1_ ? attempt([&] { add(version1_->select<Record>(query)); }) : Result<>();
  // Damage to the old file is a known trouble, and must not hide the records since.
  if (outcome || !status_.migration_problem.empty())
    outcome = attempt([&] {
      if (file_) add(store::select<Record>(*file_, query));
      if (memory_) add(store::select<Record>(*memory_, query));
    });
  if (!outcome) return failure("cannot read {}: {}", path_, outcome.error());
  while (by_id.size() > query.limit) by_id.erase(by_id.begin());
  std::vector<Record> records;
  records.reserve(by_id.size());
  for (auto& [id, record] : by_id) records.push_back(std::move(record));
  return records;
}

template Result<std::vector<model::Event>> HistoryFile::select(const Query&);
template Result<std::vector<model::Finished>> HistoryFile::select(const Query&);

std::string HistoryFile::origin() {
  return file_ ? attempt([&] { return Origins(*file_).of_new_records(); }).value_or("") : "";
}

}  // namespace rdmacg::store
