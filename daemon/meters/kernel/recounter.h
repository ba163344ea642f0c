// The kernel can skip a hook. So now and then, and before a report, every context is counted again on a thread.
#pragma once

#include "daemon/io/waiters.h"
#include "daemon/io/worker.h"
#include "daemon/meters/kernel/loaded.h"

namespace rdmacg::daemon {

class Recounter {
 public:
  // `on_done` is called after each recount.
  Recounter(std::shared_ptr<const Loaded> loaded, Source::Callback on_done);

  // Any user can ask for a report, so recounts get a tenth of a core. Without `always`, one is left out beyond that.
  // Calls back after two seconds at most.
  void recount(Source::Callback done, bool always = false);
  void recount_within(Clock::duration delay) { timer_.fire_within(delay); }
  // A recount looks through every process only if a context or its holder is unknown, or after this.
  void scan_next_time() { must_scan_ = true; }
  void release_waiters();
  // The first also looks through every process's mappings.
  [[nodiscard]] bool has_adopted_all() const { return has_adopted_all_; }

 private:
  void start();

  std::shared_ptr<const Loaded> loaded_;
  Source::Callback on_done_;
  bool has_adopted_all_ = false;
  bool must_scan_ = true;
  bool is_running_ = false;
  bool is_wanted_ = false;
  Clock::time_point paid_off_;
  // Those who ask while one is running wait for the next.
  std::array<Waiters, 2> waiters_{Waiters(std::chrono::seconds(2)), Waiters(std::chrono::seconds(2))};
  std::size_t next_ = 0;
  Source timer_;
  Worker worker_;
};

}  // namespace rdmacg::daemon
