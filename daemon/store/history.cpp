#include "daemon/store/history.h"

#include "base/text.h"
#include "daemon/io/log.h"
#include "daemon/io/worker.h"
#include "daemon/store/history_file.h"

namespace rdmacg::store {
namespace {

using namespace std::chrono_literals;
using daemon::log;
using daemon::Source;
using daemon::Worker;
using Status = HistoryFile::Status;

constexpr std::size_t kMaxWaitingRecords = 4096;
constexpr std::size_t kMaxAwaiting = 16384;
constexpr auto kLongestBusy = 1min;
constexpr std::size_t kMaxQueries = 256;
constexpr std::size_t kMaxScans = 16;
constexpr auto kTidyDelay = 1s;
constexpr auto kRetryDelay = 10s;
constexpr const char* kBusy = "the history file is busy; try again";

}  // namespace

// The loop's side of the history: what waits for the threads, and what they have reported.
class History::Queue {
 public:
  Queue(std::string path, Retention retention)
      : path_(std::move(path)), file_(path_, retention), timer_(Source::timer([this] { tidy(); })) {
    tidy();
  }
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  ~Queue() {
    scanner_.reset();
    writer_.reset();
    const Status status = file_.close(waiting_);
    if (status.lost != 0) log(LOG_ERR, fmt::format("{} records of history are lost: {}", status.lost, status.problem));
  }

  void put(model::Event event, bool is_replayed) {
    const auto known = waiting_.events.find(event.id);
    if (known != waiting_.events.end() ? known->second.total <= event.total : has_room(waiting_.events.size())) {
      if (is_replayed) waiting_.replayed_events.insert(event.id);
      waiting_.events[event.id] = std::move(event);
    }
    if (!is_writing()) flush();
  }

  void put(model::Finished record, bool is_replayed) {
    record.id = last_id_ = std::max(last_id_ + 1, wall_time().time_since_epoch().count());
    if (is_replayed) waiting_.replayed_finished.insert(record.id);
    if (has_room(waiting_.finished.size())) waiting_.finished.push_back(std::move(record));
    if (unwritten_++ == 0) unwritten_since_ = daemon::Clock::now();
    if (!is_writing()) flush();
  }

  void when_written(Source::Callback callback) {
    if (waiting_.size() == 0 && !is_writing() && !is_behind_) return callback();
    awaiting_.push_back({flushes_ + (waiting_.size() != 0 ? 1 : 0), std::move(callback)});
    if (awaiting_.size() > kMaxAwaiting) call_first();
  }

  // A file that fails or hangs must not hold up the daemon's other work.
  [[nodiscard]] bool is_busy() const {
    return unwritten_ >= kMaxWaitingRecords / 2 && problem_.empty() &&
           daemon::Clock::now() < unwritten_since_ + kLongestBusy;
  }

  template <typename Record>
  void select(const Query& query, Render<Record> render, Done done) {
    if (queries_ >= kMaxQueries) return done(failure("{}", kBusy));
    flush();
    ++queries_;
    writer_->post([this, query, render = std::move(render)] { return file_.select<Record>(query).map(render); },
                  [this, done = std::move(done)](Result<std::string> reply) {
                    --queries_;
                    done(std::move(reply));
                  });
  }

  void peaks(const Query& query, WallTime since, bool by_cgroup, const Render<model::Peaks>& render, const Done& done) {
    if (scans_ >= kMaxScans) return done(failure("{}", kBusy));
    flush();
    ++scans_;
    const auto scan = [=](HistoryFile::Snapshot snapshot) {
      return HistoryFile::peaks(std::move(snapshot), query, since, by_cgroup).map(render);
    };
    const auto finish = [this, done](Result<std::string> reply) {
      --scans_;
      done(std::move(reply));
    };
    writer_->post([this, query, since, by_cgroup] { return file_.snapshot(query, since, by_cgroup); },
                  [this, scan, finish](Result<HistoryFile::Snapshot> snapshot) {
                    scanner_->post(
                        [scan, taken = std::move(snapshot)]() mutable { return std::move(taken).and_then(scan); },
                        finish);
                  });
  }

  [[nodiscard]] std::vector<model::Trouble> troubles() const {
    std::vector<model::Trouble> list;
    const std::string remedy =
        fmt::format("free the disk, close programs that write to {}, or move that file away", path_);
    if (!problem_.empty()) list.push_back({"history", from_bytes(problem_), from_bytes(remedy)});
    if (!migration_problem_.empty()) list.push_back({"history", from_bytes(migration_problem_), from_bytes(remedy)});
    if (lost_ != 0) {
      list.push_back({"history",
                      fmt::format("{} records were dropped, because {} was too slow or could not be written", lost_,
                                  from_bytes(path_)),
                      "check that disk; a restart of rdmacgd clears this message"});
    }
    return list;
  }

 private:
  [[nodiscard]] bool is_writing() const { return flushed_ != flushes_; }

  void call_first() {
    const Source::Callback callback = std::move(awaiting_.front().second);
    awaiting_.pop_front();
    callback();
  }

  bool has_room(std::size_t waiting) {
    if (waiting < kMaxWaitingRecords) return true;
    count_lost(1, path_ + " is too slow");
    return false;
  }

  void count_lost(std::size_t count, const std::string& cause) {
    lost_ += count;
    if (count == 0 || daemon::Clock::now() < next_complaint_) return;
    next_complaint_ = daemon::Clock::now() + 10min;
    log(LOG_ERR, fmt::format("records of history are being dropped: {}; rdmactl doctor has their number", cause));
  }

  // What gathers while one batch is being written goes into the next, and so into one transaction.
  void flush() {
    if (waiting_.size() == 0) return;
    ++flushes_;
    writer_->post([this, batch = std::exchange(waiting_, {})]() mutable { return file_.put(std::move(batch)); },
                  [this](const Status& status) {
                    ++flushed_;
                    take(status);
                    timer_.fire_within(kTidyDelay);
                    if (!is_writing()) flush();
                  });
  }

  // One step is queued at a time, so records and queries get their turn between steps.
  void tidy() {
    if (std::exchange(is_tidying_, true)) return timer_.fire_within(kTidyDelay);
    writer_->post([this] { return file_.tidy(); },
                  [this](const Status& status) {
                    is_tidying_ = false;
                    take(status);
                    if (status.has_work) tidy();
                  });
  }

  void check(const std::shared_ptr<Sqlite>& database) {
    scanner_->post([database] { return HistoryFile::check(*database); },
                   [this, database](const Result<>& verdict) {
                     writer_->post([this, database, verdict] { return file_.checked(database, verdict); },
                                   [this](const Status& status) {
                                     take(status);
                                     tidy();
                                   });
                   });
  }

  void take(const Status& status) {
    const auto update = [](std::string& known, const std::string& latest, std::string_view consequence) {
      const std::string message = latest.empty() ? "" : fmt::format("{}; {}", latest, consequence);
      if (std::exchange(known, message) != message && !message.empty()) log(LOG_ERR, message);
    };
    update(problem_, status.problem, "recent history is kept in memory only");
    update(migration_problem_, status.migration_problem, "new records go to a file beside it, whose name ends in .new");
    if (!status.notice.empty()) log(LOG_INFO, status.notice);
    count_lost(status.lost, "memory has no room for more");
    if (status.to_check) check(status.to_check);
    if (!problem_.empty() || !migration_problem_.empty()) timer_.fire_within(kRetryDelay);
    if ((is_behind_ = status.is_behind)) return;
    if (!is_writing()) unwritten_ = waiting_.finished.size();
    unwritten_since_ = daemon::Clock::now();
    while (!awaiting_.empty() && awaiting_.front().first <= flushed_) call_first();
  }

  std::string path_;
  HistoryFile file_;  // belongs to `writer_` for as long as that runs
  Batch waiting_;
  std::int64_t last_id_ = 0;
  std::uint64_t flushes_ = 0;
  std::uint64_t flushed_ = 0;
  bool is_behind_ = false;
  std::size_t unwritten_ = 0;  // finished groups
  daemon::Clock::time_point unwritten_since_;
  std::deque<std::pair<std::uint64_t, Source::Callback>> awaiting_;  // and the flush that each waits for
  std::size_t queries_ = 0;
  std::size_t scans_ = 0;
  bool is_tidying_ = false;
  std::string problem_;
  std::string migration_problem_;
  std::size_t lost_ = 0;
  daemon::Clock::time_point next_complaint_;
  Source timer_;
  std::unique_ptr<Worker> writer_ = std::make_unique<Worker>();   // for records, and queries that are short
  std::unique_ptr<Worker> scanner_ = std::make_unique<Worker>();  // for what reads the whole file
};

History::History(std::string path, Retention retention) : queue_(std::make_unique<Queue>(std::move(path), retention)) {}

History::~History() = default;

void History::put(model::Event event) { queue_->put(std::move(event), false); }

void History::put(model::Finished record) { queue_->put(std::move(record), false); }

void History::replay(model::Event event) { queue_->put(std::move(event), true); }

void History::replay(model::Finished record) { queue_->put(std::move(record), true); }

void History::when_written(std::function<void()> callback) { queue_->when_written(std::move(callback)); }

bool History::is_busy() const { return queue_->is_busy(); }

void History::events(const Query& query, Render<model::Event> render, Done done) {
  queue_->select(query, std::move(render), std::move(done));
}

void History::finished(const Query& query, Render<model::Finished> render, Done done) {
  queue_->select(query, std::move(render), std::move(done));
}

void History::peaks(const Query& query, WallTime since, bool by_cgroup, const Render<model::Peaks>& render,
                    const Done& done) {
  queue_->peaks(query, since, by_cgroup, render, done);
}

std::vector<model::Trouble> History::troubles() const { return queue_->troubles(); }

}  // namespace rdmacg::store
