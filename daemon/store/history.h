// Finished groups and events. They are stored and read on other threads, so no state of the disk can delay a job.
#pragma once

#include <functional>
#include <memory>

#include "base/result.h"
#include "daemon/store/query.h"
#include "daemon/store/retention.h"
#include "model/node_report.h"
#include "model/peaks.h"

namespace rdmacg::store {

class History {
 public:
  // Turns records into a reply. It runs on another thread, so it may touch only what it owns.
  template <typename Record>
  using Render = std::function<std::string(std::vector<Record>)>;
  // Runs on the loop.
  using Done = std::function<void(Result<std::string>)>;

  History(std::string path, Retention retention);
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  // Writes what is still waiting.
  ~History();

  // Replaces the event with the same id. The caller chooses ids, which rise with time.
  void put(model::Event event);
  // Chooses the id.
  void put(model::Finished record);
  // The same for what an earlier daemon may have stored. An event's total never falls, and a record is stored once.
  void replay(model::Event event);
  void replay(model::Finished record);

  // Calls back once all that was put is in the file. If memory has to let go of it, that is the end of the wait too.
  void when_written(std::function<void()> callback);
  // Whether those who can keep their records should wait with them.
  [[nodiscard]] bool is_busy() const;

  // These see everything that was put before them. The oldest record comes first.
  void events(const Query& query, Render<model::Event> render, Done done);
  void finished(const Query& query, Render<model::Finished> render, Done done);
  // See select_peaks() in history_tables.h.
  void peaks(const Query& query, WallTime since, bool by_cgroup, const Render<model::Peaks>& render, const Done& done);

  // Empty while every record reaches the file.
  [[nodiscard]] std::vector<model::Trouble> troubles() const;

 private:
  class Queue;

  std::unique_ptr<Queue> queue_;
};

}  // namespace rdmacg::store
