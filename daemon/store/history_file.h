// history.db through its life: made, checked, migrated, pruned, and replaced by memory while it cannot be written.
// Every call may block, and one thread makes them all.
#pragma once

#include <sys/stat.h>

#include <set>

#include "base/result.h"
#include "daemon/store/history_tables.h"
#include "daemon/store/history_v1.h"

namespace rdmacg::store {

struct Batch {
  std::map<std::int64_t, model::Event> events;  // by id
  std::vector<model::Finished> finished;
  std::set<std::int64_t> replayed_events;  // the ids of those that an earlier daemon may have stored
  std::set<std::int64_t> replayed_finished;

  [[nodiscard]] std::size_t size() const { return events.size() + finished.size(); }
};

class HistoryFile {
 public:
  // What has happened since the last call, and what the caller should do next.
  struct Status {
    std::string problem;               // why records do not reach the file
    std::string migration_problem;     // why a file of version 1 cannot be converted
    std::string notice;                // for the log
    std::size_t lost = 0;              // records for which memory had no room either
    bool is_behind = false;            // some records are in memory only
    bool has_work = false;             // call tidy() again
    std::shared_ptr<Sqlite> to_check;  // pass it to check() on another thread, and the result to checked()
  };

  HistoryFile(std::string path, Retention retention) : path_(std::move(path)), retention_(retention) {}

  Status put(Batch batch);
  // One short step of migrating or pruning.
  Status tidy();
  // Waits longer than put() does, for the check and for locks. What is still in memory then is lost.
  Status close(const Batch& batch);

  // Reads the whole file, on any thread.
  static Result<> check(Sqlite& database);
  Status checked(const std::shared_ptr<Sqlite>& database, const Result<>& verdict);

  // Oldest first.
  template <typename Record>
  Result<std::vector<Record>> select(const Query& query);
  // The one that new records get. Empty while there is no file to keep it.
  std::string origin();

 private:
  struct Rejection {
    struct stat file;
    std::string reason;
  };

  void open();
  void drop_repeats(Batch& batch);
  void write(const Batch& batch);
  void keep_in_memory(const Batch& batch);
  bool migrate();
  bool prune_if_due();
  Status take_status();

  [[nodiscard]] std::string draft_path() const { return path_ + ".new"; }

  std::string path_;
  Retention retention_;
  struct stat opened_ {};
  std::optional<Version1File> version1_;  // while there is one, `file_` is the draft that will replace it
  std::optional<Sqlite> file_;
  std::optional<Sqlite> memory_;
  std::shared_ptr<Sqlite> being_checked_;  // nothing is written to `file_` meanwhile
  std::optional<Rejection> rejection_;
  std::size_t since_prune_ = 0;
  std::chrono::steady_clock::time_point next_prune_;
  Status status_;
};

}  // namespace rdmacg::store
