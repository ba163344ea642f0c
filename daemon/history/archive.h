// History and events, stored on a thread of their own: no state of the disk can delay a job.
#pragma once

#include "base/json.h"
#include "daemon/history/database.h"
#include "daemon/io/worker.h"

namespace rdmacg::daemon {

class Archive {
 public:
  Archive(std::string path, Retention retention);
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive();

  // For a record's "id".
  std::int64_t next_id();

  // Drops the record if too many are waiting.
  void put(Table table, const Json& record);

  // Sees everything that was put before it. The newest comes first.
  void select(const Query& query, std::function<void(Result<Json>)> done);

  // Empty while records reach the file.
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  class Shelf;

  void flush();

  std::unique_ptr<Shelf> shelf_;  // only the worker touches it
  std::vector<Row> waiting_;
  std::size_t jobs_ = 0;
  std::int64_t last_id_ = 0;
  std::string problem_;
  Worker worker_;
};

}  // namespace rdmacg::daemon
