#include "daemon/store/history.h"

#include "base/text.h"
#include "daemon/io/log.h"

namespace rdmacg::store {
namespace {

using namespace std::chrono_literals;
using daemon::log;
using daemon::Source;
using Status = HistoryFile::Status;

constexpr std::size_t kMaxWaitingRecords = 4096;
constexpr std::size_t kMaxAwaiting = 16384;
constexpr auto kLongestBusy = 1min;
constexpr std::size_t kMaxQueries = 256;
constexpr auto kTidyDelay = 1s;
constexpr auto kRetryDelay = 10s;

}  // namespace

History::History(std::string path, Retention retention)
    : path_(std::move(path)), file_(path_, retention), timer_(Source::timer([this] { tidy(); })) {
  tidy();
}

History::~History() {
  checker_.reset();
  writer_.reset();
  const Status status = file_.close(waiting_);
  if (status.lost != 0) log(LOG_ERR, fmt::format("{} records of history are lost: {}", status.lost, status.problem));
}

void History::put(model::Event event, As as) {
  const auto known = waiting_.events.find(event.id);
  if (known != waiting_.events.end() ? known->second.total <= event.total : has_room(waiting_.events.size())) {
    if (as == As::replay) waiting_.replayed_events.insert(event.id);
    waiting_.events[event.id] = std::move(event);
  }
  if (!is_writing()) flush();
}

void History::put(model::Finished record, As as) {
  record.id = last_id_ = std::max(last_id_ + 1, wall_time().time_since_epoch().count());
  if (as == As::replay) waiting_.replayed_finished.insert(record.id);
  if (has_room(waiting_.finished.size())) waiting_.finished.push_back(std::move(record));
  if (unwritten_++ == 0) unwritten_since_ = daemon::Clock::now();
  if (!is_writing()) flush();
}

void History::when_written(Source::Callback callback) {
  if (waiting_.size() == 0 && !is_writing() && !is_behind_) return callback();
  awaiting_.push_back({flushes_ + (waiting_.size() != 0 ? 1 : 0), std::move(callback)});
  if (awaiting_.size() > kMaxAwaiting) call_first();
}

// A file that fails or hangs must not hold up the daemon's other work.
bool History::is_busy() const {
  return unwritten_ >= kMaxWaitingRecords / 2 && problem_.empty() &&
         daemon::Clock::now() < unwritten_since_ + kLongestBusy;
}

void History::events(const Query& query, std::function<std::string(const std::vector<model::Event>&)> render,
                     Done done) {
  read([this, query, render = std::move(render)] { return file_.select<model::Event>(query).map(render); },
       std::move(done));
}

void History::finished(
    const Query& query,
    std::function<std::string(const std::vector<model::Finished>&, const std::string& origin)> render, Done done) {
  read(
      [this, query, render = std::move(render)] {
        return file_.select<model::Finished>(query).map(
            [&](const auto& records) { return render(records, file_.origin()); });
      },
      std::move(done));
}

void History::read(std::function<Result<std::string>()> work, Done done) {
  if (queries_ >= kMaxQueries) return done(failure("the history file is busy; try again"));
  flush();
  ++queries_;
  writer_->post(std::move(work), [this, done = std::move(done)](Result<std::string> reply) {
    --queries_;
    done(std::move(reply));
  });
}

std::vector<model::Trouble> History::troubles() const {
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

void History::call_first() {
  const Source::Callback callback = std::move(awaiting_.front().second);
  awaiting_.pop_front();
  callback();
}

bool History::has_room(std::size_t waiting) {
  if (waiting < kMaxWaitingRecords) return true;
  count_lost(1, path_ + " is too slow");
  return false;
}

void History::count_lost(std::size_t count, const std::string& cause) {
  lost_ += count;
  if (count == 0 || daemon::Clock::now() < next_complaint_) return;
  next_complaint_ = daemon::Clock::now() + 10min;
  log(LOG_ERR, fmt::format("records of history are being dropped: {}; rdmactl doctor has their number", cause));
}

// What gathers while one batch is being written goes into the next, and so into one transaction.
void History::flush() {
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
void History::tidy() {
  if (std::exchange(is_tidying_, true)) return timer_.fire_within(kTidyDelay);
  writer_->post([this] { return file_.tidy(); },
                [this](const Status& status) {
                  is_tidying_ = false;
                  take(status);
                  if (status.has_work) tidy();
                });
}

void History::check(const std::shared_ptr<Sqlite>& database) {
  checker_->post([database] { return HistoryFile::check(*database); },
                 [this, database](const Result<>& verdict) {
                   writer_->post([this, database, verdict] { return file_.checked(database, verdict); },
                                 [this](const Status& status) {
                                   take(status);
                                   tidy();
                                 });
                 });
}

void History::take(const Status& status) {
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

}  // namespace rdmacg::store
