#include "daemon/io/log.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/text.h"

namespace rdmacg::daemon {
namespace {

bool stderr_is_journal() {
  struct stat status {};
  const char* stream = secure_getenv("JOURNAL_STREAM");
  return stream != nullptr && fstat(STDERR_FILENO, &status) == 0 &&
         fmt::format("{}:{}", status.st_dev, status.st_ino) == stream;
}

using Entry = std::vector<std::string>;

Entry entry_of(int priority, const std::string& text) {
  return {"MESSAGE=" + text, fmt::format("PRIORITY={}", priority), "SYSLOG_IDENTIFIER=rdmacgd"};
}

// Sending blocks while journald is stuck, so it has a thread of its own.
class Journal {
 public:
  Journal() = default;
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal() {
    add({});
    thread_.join();
  }

  // An empty entry ends the thread.
  void add(Entry entry) {
    constexpr std::size_t kMaxWaiting = 8192;
    const std::lock_guard lock(mutex_);
    if (waiting_.size() >= kMaxWaiting && !entry.empty()) {
      ++dropped_;
      return;
    }
    if (const std::size_t dropped = std::exchange(dropped_, 0)) {
      waiting_.push_back(entry_of(LOG_ERR, fmt::format("the journal was too slow, and missed {} lines", dropped)));
    }
    waiting_.push_back(std::move(entry));
    wake_.notify_one();
  }

 private:
  Entry take() {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return !waiting_.empty(); });
    Entry entry = std::move(waiting_.front());
    waiting_.pop_front();
    return entry;
  }

  void serve() {
    for (Entry entry = take(); !entry.empty(); entry = take()) {
      std::vector<iovec> parts;
      parts.reserve(entry.size());
      for (std::string& field : entry) parts.push_back({field.data(), field.size()});
      sd_journal_sendv(parts.data(), static_cast<int>(parts.size()));
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Entry> waiting_;
  std::size_t dropped_ = 0;
  std::thread thread_{[this] { serve(); }};
};

}  // namespace

void log(int priority, std::string_view message, const std::map<std::string, std::string>& fields) {
  const std::string text = printable(message);
  Entry entry = entry_of(priority, text);
  for (const auto& [name, value] : fields) entry.push_back(fmt::format("{}={}", name, printable(value)));
  static Journal journal;
  journal.add(std::move(entry));

  // A terminal on hold or a pipe that nobody reads must not stop enforcement.
  static const bool kToStderr = !stderr_is_journal();
  if (pollfd output{STDERR_FILENO, POLLOUT, 0}; kToStderr && poll(&output, 1, 0) > 0) {
    std::fputs(fmt::format("rdmacgd: {}\n", text).c_str(), stderr);
  }
}

}  // namespace rdmacg::daemon
