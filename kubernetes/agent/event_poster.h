// Posts Events. Repeats become the count of one, and no pod or node can flood the API server.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "base/clock.h"
#include "kubernetes/agent/api.h"
#include "model/job_name.h"
#include "protocol/resource.h"

namespace rdmacg::agent {

struct Notice {
  model::JobName pod;
  std::string reason;
  std::string kind;  // notices of one pod, reason and kind are one Event
  std::string message;
  std::int64_t id = 0;  // one that comes again with the same id adds only what its total has gained
  Count total = 1;
  WallTime time = wall_time();
  bool awaits_failure = false;  // programs get over it, so it is posted only once a container has failed
};

class EventPoster {
 public:
  EventPoster(const Api& api, std::string node) : api_(api), node_(std::move(node)) {}

  void add(const Notice& notice);
  void note_failure(const model::JobName& pod);

  [[noreturn]] void run();

 private:
  using Clock = std::chrono::steady_clock;

  struct Series {
    Notice latest;
    WallTime first;
    std::map<std::int64_t, Count> totals;  // of the latest few ids
    Count count = 0;
    Count posted = 0;

    [[nodiscard]] bool is_due() const { return posted != count && !latest.awaits_failure; }
  };

  struct OfPod {
    std::map<std::string, Series> series;
    Clock::time_point spent_until;  // each post moves it on, and time gives the allowance back
    Clock::time_point last_news;
  };

  // Null if nothing may be posted now. `next` is then lowered to when something may.
  std::pair<OfPod*, Series*> choose(Clock::time_point& next);
  void post(const Series& series) const;

  const Api& api_;
  const std::string node_;
  std::mutex mutex_;
  std::condition_variable news_;
  std::map<std::string, OfPod> pods_;  // by UID
  std::size_t size_ = 0;               // of all their series
};

}  // namespace rdmacg::agent
