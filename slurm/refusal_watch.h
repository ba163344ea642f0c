// Tells a running step why it was refused. The daemon writes each refusal's cause into a FIFO, on which a thread of
// slurmstepd sleeps. So a step that is never refused pays nothing, and no process can outlive the step.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "helper.h"

namespace rdmacg::slurm {

// Its thread is never joined, since it may wait for a stderr that nobody reads. So it must never be destroyed.
class RefusalWatch {
 public:
  // The text for a cause, or none if the daemon did not give it.
  using Explain = std::function<std::string(const std::string& cause)>;

  RefusalWatch(std::filesystem::path fifo, Explain explain) : path_(std::move(fifo)), explain_(std::move(explain)) {}

  // If it cannot, the step is told at its end.
  void start() {
    mkdir(path_.parent_path().c_str(), 0700);
    unlink(path_.c_str());
    // Open for writing too, or it would read as ended whenever the daemon has closed it.
    if (mkfifo(path_.c_str(), 0600) != 0 || (fifo_ = open(path_.c_str(), O_RDWR | O_CLOEXEC)) < 0) return;
    // Slurm's signals are for its own threads.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_t thread{}; pthread_create(&thread, nullptr, run, this) == 0) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  // The causes that have been told. No other will be, and no helper runs when this returns.
  std::set<std::string> finish() {
    unlink(path_.c_str());
    is_finished_ = true;
    // A forked copy has no thread that would unlock the mutex.
    std::unique_lock lock(mutex_, std::defer_lock);
    getpid() == process_ ? lock.lock() : void(lock.try_lock());
    return lock ? told_ : std::set<std::string>();
  }

 private:
  // The step's owner may have no right to see the event, and a job that spins repeats it for ever.
  static constexpr int kMostTries = 3;

  static void* run(void* self) {
    try {
      static_cast<RefusalWatch*>(self)->watch();
    } catch (const std::exception& error) {
      write_to_step(std::string("rdmacg: ") + error.what() + "\n");
    }
    return nullptr;
  }

  // slurmstepd's stderr is that of its first task. Slurm's own log would wait for it under a lock that all threads
  // take.
  static void write_to_step(const std::string& text) {
    if (pollfd output{STDERR_FILENO, POLLOUT, 0}; poll(&output, 1, -1) > 0)
      std::ignore = write(STDERR_FILENO, text.data(), text.size());
  }

  void watch() {
    std::string cause;
    std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = read(fifo_, buffer.data(), buffer.size())) > 0 || errno == EINTR;) {
      for (const char c : std::string_view(buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0)))) {
        if (c != '\n') {
          cause += c;
        } else if (const std::string text = news_of(std::exchange(cause, "")); !text.empty()) {
          write_to_step(text);
        }
      }
    }
  }

  std::string news_of(const std::string& cause) {
    const std::lock_guard lock(mutex_);
    if (is_finished_ || told_.contains(cause) || tries_[cause] == kMostTries) return "";
    ++tries_[cause];
    std::string text = explain_(cause);
    if (!text.empty()) told_.insert(cause);
    return text;
  }

  const std::filesystem::path path_;
  const Explain explain_;
  const pid_t process_ = getpid();
  int fifo_ = -1;
  std::atomic<bool> is_finished_ = false;
  std::mutex mutex_;  // held while a helper runs, and never while the text is written
  std::set<std::string> told_;
  std::map<std::string, int> tries_;
};

}  // namespace rdmacg::slurm
