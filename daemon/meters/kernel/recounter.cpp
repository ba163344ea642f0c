#include "daemon/meters/kernel/recounter.h"

#include "daemon/devices/resource_tracker.h"
#include "daemon/io/log.h"
#include "daemon/meters/kernel/units.h"

namespace rdmacg::daemon {
namespace {

bool knows_every_context(const Loaded& loaded) {
  Count contexts = 0;
  for (const bpf::Account& account : loaded.tables.accounts()) {
    if (account.is_open == 0 || account.context == 0 || account.main != 0) continue;
    if (!is_alive(account.holder)) return false;
    ++contexts;
  }
  return count_contexts() == contexts;
}

}  // namespace

Recounter::Recounter(std::shared_ptr<const Loaded> loaded, Source::Callback on_done)
    : loaded_(std::move(loaded)), on_done_(std::move(on_done)), timer_(Source::timer([this] { start(); })) {}

void Recounter::release_waiters() {
  for (Waiters& waiters : waiters_) waiters.release();
}

void Recounter::recount(Source::Callback done, bool always) {
  constexpr auto kMostDebt = std::chrono::seconds(10);
  if (!always && has_adopted_all_ && paid_off_ - Clock::now() > kMostDebt) return done();
  waiters_.at(next_).add(std::move(done));
  start();
}

void Recounter::start() {
  is_wanted_ = is_running_;
  if (std::exchange(is_running_, true)) return;
  const auto what = has_adopted_all_ ? loader::Scanned::descriptors : loader::Scanned::also_mappings;
  worker_.post(
      [loaded = loaded_, what, must_scan = std::exchange(must_scan_, false)] {
        Result<> scanned;
        if (must_scan || !knows_every_context(*loaded))
          scanned = loader::scan(loaded->tables, loaded->generation(), what);
        // Programs that were loaded since ours may read objects in another way.
        if (const auto control = loader::Control::open(loaded->generation())) control->recount(loaded->tables);
        return scanned;
      },
      [this, began = Clock::now(), round = std::exchange(next_, 1 - next_)](const Result<>& scanned) {
        if (!scanned && !has_adopted_all_) log(LOG_WARNING, scanned.error() + "; idle contexts may go uncounted");
        has_adopted_all_ = true;
        is_running_ = false;
        paid_off_ = std::max(paid_off_, began) + 10 * (Clock::now() - began);
        on_done_();
        waiters_.at(round).release();
        if (is_wanted_) start();
      });
}

}  // namespace rdmacg::daemon
