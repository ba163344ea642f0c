// A thread for work that may block. Jobs run in order.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/fd.h"
#include "daemon/io/event_loop.h"

namespace rdmacg::daemon {

class Worker {
 public:
  Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  // Finishes the jobs, and drops their results.
  ~Worker();

  // `work` runs on the thread, and then `done` on the loop with its result.
  template <typename Work, typename Done>
  void post(Work work, Done done) {
    enqueue([work = std::move(work), done = std::move(done)]() mutable -> Source::Callback {
      return [done = std::move(done), result = work()]() mutable { done(std::move(result)); };
    });
  }
  // `done` runs on the loop, after the `done` of every job so far.
  void when_done(Source::Callback done) {
    enqueue([done = std::move(done)] { return done; });
  }

 private:
  using Job = std::function<Source::Callback()>;

  void enqueue(Job job);
  void serve();
  void deliver();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job> jobs_;
  std::deque<Source::Callback> results_;
  bool stopping_ = false;
  Fd signal_;
  Source source_;
  std::thread thread_;
};

// For a descriptor from a client: closing a FUSE file or a lingering socket waits on its owner.
template <typename Descriptors>
void close_without_waiting(Descriptors descriptors) {
  try {
    std::thread([owned = std::move(descriptors)] {}).detach();
  } catch (const std::system_error&) {
    return;  // no thread was to be had, so they have been closed on this one
  }
}

}  // namespace rdmacg::daemon
