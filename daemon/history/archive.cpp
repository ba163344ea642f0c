#include "daemon/history/archive.h"

#include <sys/stat.h>

#include <filesystem>
#include <map>

#include "base/clock.h"
#include "base/files.h"
#include "daemon/io/log.h"

namespace rdmacg::daemon {
namespace {

constexpr std::size_t kMaxWaitingRows = 4096;
constexpr std::size_t kMaxJobs = 256;
constexpr std::size_t kRowsBetweenPrunes = 512;
constexpr Retention kInMemory{.days = 90, .rows = 2048, .rows_per_user = 512};

}  // namespace

// The file, and a database in memory for what the file will not take, so that `why` still works.
class Archive::Shelf {
 public:
  Shelf(std::string path, Retention retention) : path_(std::move(path)), retention_(retention) {}

  // Returns the problem, if there is one.
  std::string put(const std::vector<Row>& rows) {
    const Result<> stored = open().and_then([&] { return put_in_file(rows); });
    if (stored) return "";
    file_.reset();
    if (!spare_) spare_ = Database::open(":memory:").value();
    static_cast<void>(spare_->put(rows).and_then([&] { return spare_->prune(kInMemory); }));
    return fmt::format("cannot use {}: {}; recent history is kept in memory only", path_, stored.error());
  }

  Result<Json> select(const Query& query) {
    static_cast<void>(open());
    std::map<std::int64_t, std::string, std::greater<>> records;
    for (std::optional<Database>* database : {&file_, &spare_}) {
      auto rows = *database ? (*database)->select(query) : std::vector<Row>();
      if (!rows && !spare_) return failure("cannot read {}: {}", path_, rows.error());
      for (Row& row : rows.value_or(std::vector<Row>())) records[row.id] = std::move(row.record);
    }
    Json list = Json::array();
    for (const auto& [id, text] : records) {
      if (Json record = Json::parse(text, nullptr, false); record.is_object() && list.size() < query.limit)
        list.push_back(std::move(record));
    }
    return list;
  }

 private:
  // Tried again at each use, so moving a damaged file away or freeing the disk is all it takes.
  Result<> open() {
    if (file_ && access(path_.c_str(), F_OK) == 0) return {};
    file_.reset();
    std::error_code ignored;
    std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), ignored);
    // It holds every user's jobs, so make it private before SQLite would make it readable.
    if (mknod(path_.c_str(), S_IFREG | 0600, 0) != 0 && errno != EEXIST) return failure("{}", std::strerror(errno));
    return Database::open(path_).map([&](Database database) { file_ = std::move(database); });
  }

  Result<> put_in_file(const std::vector<Row>& rows) {
    std::vector<Row> all;
    for (const Table table : {Table::history, Table::events}) {
      if (!spare_) break;
      for (Row& row : spare_->select({.table = table, .limit = kInMemory.rows}).value_or(std::vector<Row>()))
        all.push_back(std::move(row));
    }
    all.insert(all.end(), rows.begin(), rows.end());
    if (auto stored = file_->put(all); !stored) return stored;
    spare_.reset();
    since_prune_ += all.size();
    if (since_prune_ < kRowsBetweenPrunes && Clock::now() < next_prune_) return {};
    since_prune_ = 0;
    next_prune_ = Clock::now() + std::chrono::hours(1);
    return file_->prune(retention_);
  }

  std::string path_;
  Retention retention_;
  std::optional<Database> file_;
  std::optional<Database> spare_;
  std::size_t since_prune_ = 0;
  Clock::time_point next_prune_;
};

Archive::Archive(std::string path, Retention retention) : shelf_(std::make_unique<Shelf>(std::move(path), retention)) {
  flush();
}

Archive::~Archive() {
  if (!waiting_.empty()) flush();
}

std::int64_t Archive::next_id() { return last_id_ = std::max(last_id_ + 1, wall_time().time_since_epoch().count()); }

void Archive::put(Table table, const Json& record) {
  if (waiting_.size() >= kMaxWaitingRows) {
    problem_ = "the history file is too slow, and records are being dropped";
    return;
  }
  waiting_.push_back({table, record.at("id"), record.at(table == Table::history ? "ended" : "last_time"),
                      record.at("cgroup"), text_field(record, "job"), text_field(record, "sluid"),
                      optional_field<uid_t>(record, "uid"), optional_field<pid_t>(record, "pid"), to_text(record)});
  if (jobs_ == 0) flush();
}

// What gathers while the worker is busy goes into one transaction.
void Archive::flush() {
  ++jobs_;
  worker_.post([this, rows = std::exchange(waiting_, {})] { return shelf_->put(rows); },
               [this](const std::string& problem) {
                 if (std::exchange(problem_, problem) != problem && !problem.empty()) log(LOG_ERR, problem);
                 if (--jobs_ == 0 && !waiting_.empty()) flush();
               });
}

void Archive::select(const Query& query, std::function<void(Result<Json>)> done) {
  if (jobs_ >= kMaxJobs) return done(failure("the history file is busy; try again"));
  if (!waiting_.empty()) flush();
  ++jobs_;
  worker_.post([this, query] { return shelf_->select(query); },
               [this, done = std::move(done)](Result<Json> records) {
                 if (--jobs_ == 0 && !waiting_.empty()) flush();
                 done(std::move(records));
               });
}

}  // namespace rdmacg::daemon
