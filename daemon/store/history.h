// Finished groups and events. They are stored and read on other threads, so no state of the disk can delay a job.
// This is the loop's side: what waits for the threads, and what they have reported.
#pragma once

#include "daemon/io/worker.h"
#include "daemon/store/history_file.h"
#include "model/node_report.h"

namespace rdmacg::store {

class History {
 public:
  History(std::string path, Retention retention);
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  // Writes what is still waiting.
  ~History();

  // A replay is what an earlier daemon may have stored. An event's total never falls, and a record is stored once.
  enum class As { news, replay };
  // Replaces the event with the same id. The caller chooses ids, which rise with time.
  void put(model::Event event, As as = As::news);
  // Chooses the id.
  void put(model::Finished record, As as = As::news);

  // Calls back once all that was put is in the file. If memory has to let go of it, that is the end of the wait too.
  void when_written(daemon::Source::Callback callback);
  // Whether those who can keep their records should wait with them.
  [[nodiscard]] bool is_busy() const;

  // These see everything that was put before them. `render` makes a reply of the records, oldest first, and of the
  // origin that new ones get. It runs on another thread, so it may touch only what it owns. `done` runs on the loop.
  using Done = std::function<void(Result<std::string>)>;
  void events(const Query& query, std::function<std::string(const std::vector<model::Event>&)> render, Done done);
  void finished(const Query& query,
                std::function<std::string(const std::vector<model::Finished>&, const std::string& origin)> render,
                Done done);

  // Empty while every record reaches the file.
  [[nodiscard]] std::vector<model::Trouble> troubles() const;

 private:
  [[nodiscard]] bool is_writing() const { return flushed_ != flushes_; }
  void read(std::function<Result<std::string>()> work, Done done);
  void call_first();
  bool has_room(std::size_t waiting);
  void count_lost(std::size_t count, const std::string& cause);
  void flush();
  void tidy();
  void check(const std::shared_ptr<Sqlite>& database);
  void take(const HistoryFile::Status& status);

  std::string path_;
  HistoryFile file_;  // belongs to `writer_` for as long as that runs
  Batch waiting_;
  std::int64_t last_id_ = 0;
  std::uint64_t flushes_ = 0;
  std::uint64_t flushed_ = 0;
  bool is_behind_ = false;
  std::size_t unwritten_ = 0;  // finished groups
  daemon::Clock::time_point unwritten_since_;
  std::deque<std::pair<std::uint64_t, daemon::Source::Callback>> awaiting_;  // and the flush that each waits for
  std::size_t queries_ = 0;
  bool is_tidying_ = false;
  std::string problem_;
  std::string migration_problem_;
  std::size_t lost_ = 0;
  daemon::Clock::time_point next_complaint_;
  daemon::Source timer_;
  std::optional<daemon::Worker> writer_{std::in_place};   // for records and queries
  std::optional<daemon::Worker> checker_{std::in_place};  // reads the whole file
};

}  // namespace rdmacg::store
