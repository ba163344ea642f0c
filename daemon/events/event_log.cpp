#include "daemon/events/event_log.h"

#include <algorithm>

#include "daemon/events/diagnosis.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;
using Duration = std::chrono::microseconds;

// An event stays open for repeats this long, and is announced at least this often while they last.
constexpr Duration kLongestInterval = 60s;
// With this many events open, a user's further ones are merged across processes, then across the cgroups of each
// workload.
constexpr std::size_t kMergeProcessesAt = 256;
constexpr std::size_t kMergeCgroupsAt = 1024;

// The clock may have been set back, which must not keep an event waiting.
bool is_past(WallTime time, WallTime now) { return time <= now || time > now + kLongestInterval; }

void sign_receipts(const Failure& failure, std::int64_t event, Count total) {
  for (const Receipt& receipt : failure.receipts) receipt.sign(event, total += receipt.occurrences);
}

}  // namespace

EventLog::Key EventLog::key_of(const Failure& failure, const std::string& finding) const {
  Key key{failure.uid,
          failure.pid,
          failure.group,
          failure.device->id,
          failure.resource,
          failure.breach ? cause_of_breach(failure) : model::Cause::error,
          finding,
          failure.breach ? failure.breach->limit
                         : Count{failure.attempt.arguments.verb} << 8 | static_cast<std::uint8_t>(failure.error)};
  auto& [uid, pid, group, device, resource, cause, row, detail] = key;
  const std::size_t open = per_user_.contains(uid) ? per_user_.at(uid) : 0;
  if (open >= kMergeProcessesAt && !open_.contains(key)) pid = 0;
  if (open >= kMergeCgroupsAt && !open_.contains(key)) {
    group = failure.workload;
    detail = 0;
  }
  return key;
}

bool EventLog::add_repeat(const Failure& failure, const std::string& finding) {
  const auto open = open_.find(key_of(failure, finding));
  if (open == open_.end() || failure.replays != 0) return false;
  sign_receipts(failure, open->second.event.id, open->second.event.total);
  open->second.event.total += failure.occurrences;
  open->second.event.last_time = clock_() - failure.age;
  return true;
}

void EventLog::add(const Failure& failure, model::Event event) {
  const WallTime now = clock_();
  event.last_time = now - failure.age;
  event.time = event.last_time - failure.span;
  event.count = event.total = failure.occurrences;
  if ((event.id = failure.replays) != 0) return outlets_.replay(event);
  event.id = last_id_ = std::max(last_id_ + 1, now.time_since_epoch().count());
  sign_receipts(failure, event.id, 0);
  const Key key = key_of(failure, event.finding);
  Open& open = open_[key] = {.event = std::move(event)};
  ++per_user_[failure.uid];
  announce(open);
}

void EventLog::store(Open& open) const {
  model::Event& event = open.event;
  if (std::exchange(open.stored, event.total) == event.total) return;
  event.count = event.total;
  outlets_.store(event);
}

void EventLog::store_all() {
  for (auto& [key, open] : open_) store(open);
}

void EventLog::announce(Open& open) const {
  store(open);
  open.event.count = open.event.total - std::exchange(open.announced, open.event.total);
  open.interval = std::clamp<Duration>(4 * open.interval, 1s, kLongestInterval);
  open.due = clock_() + open.interval;
  outlets_.announce(open.event);
}

void EventLog::announce(uid_t uid, pid_t pid) {
  for (auto each = open_.lower_bound({uid, pid, 0, 0, {}, {}, "", 0});
       each != open_.end() && std::get<0>(each->first) == uid && std::get<1>(each->first) == pid; ++each) {
    Open& open = each->second;
    // A loop of refused opens closes a context each time, and must not be announced each time.
    if (open.event.total != open.announced && open.interval < kLongestInterval) announce(open);
  }
}

void EventLog::announce_all() {
  for (auto& [key, open] : open_) {
    if (open.event.total != open.announced) announce(open);
  }
}

std::optional<Duration> EventLog::tick() {
  const WallTime now = clock_();
  Duration next = kLongestInterval;
  for (auto each = open_.begin(); each != open_.end();) {
    Open& open = each->second;
    if (open.event.total != open.announced && is_past(open.due, now)) announce(open);
    const bool has_news = open.event.total != open.announced;
    if (has_news) next = std::min(next, open.due - now);
    const bool is_over = !has_news && is_past(open.event.last_time + kLongestInterval, now);
    if (is_over) --per_user_[open.event.uid];
    each = is_over ? open_.erase(each) : std::next(each);
  }
  return open_.empty() ? std::nullopt : std::optional(std::max<Duration>(next, 1s));
}

}  // namespace rdmacg::daemon
