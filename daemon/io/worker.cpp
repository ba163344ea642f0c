#include "daemon/io/worker.h"

#include <sys/eventfd.h>

namespace rdmacg::daemon {

Worker::Worker()
    : signal_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE)),
      source_(Source::on_io(signal_.get(), EPOLLIN, [this] { deliver(); })),
      thread_([this] { serve(); }) {}

Worker::~Worker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Worker::enqueue(Job job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  wake_.notify_one();
}

void Worker::serve() {
  std::unique_lock lock(mutex_);
  for (;;) {
    wake_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    Source::Callback result = job();
    lock.lock();
    results_.push_back(std::move(result));
    eventfd_write(signal_.get(), 1);
  }
}

void Worker::deliver() {
  if (eventfd_t one = 0; eventfd_read(signal_.get(), &one) != 0) return;
  std::unique_lock lock(mutex_);
  const Source::Callback result = std::move(results_.front());
  results_.pop_front();
  lock.unlock();
  result();
}

}  // namespace rdmacg::daemon
