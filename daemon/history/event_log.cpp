#include "daemon/history/event_log.h"

#include "daemon/io/log.h"

namespace rdmacg::daemon {
namespace {

using namespace std::chrono_literals;

// An event stays open for repeats this long, and is announced at least this often while they last.
constexpr auto kLongestInterval = 60s;
// With this many events open, a user's further ones are merged across processes, then across cgroups.
constexpr std::size_t kMergeProcessesAt = 256;
constexpr std::size_t kMergeCgroupsAt = 1024;
constexpr const char* kMessageId = "6d1f0c3a9b7e4f52a8c4d2e90b5a7c31";

void write_to_journal(const Json& event) {
  std::map<std::string, std::string> fields{{"MESSAGE_ID", kMessageId}};
  for (const auto& [key, value] : event.items()) {
    if (key == "message" || value.is_null() || value.is_structured()) continue;
    std::string name = "RDMACG_" + key;
    for (char& c : name) c = static_cast<char>(std::toupper(c));
    fields[name] = value.is_string() ? value.get<std::string>() : to_text(value);
  }
  const std::string cause = event.at("cause");
  const Count count = event.at("count");
  log(cause == "observed" || cause == "error" ? LOG_INFO : LOG_WARNING,
      fmt::format("{}[{}]: {}{}", text_field(event, "command"), to_text(event.at("pid")), text_field(event, "message"),
                  count > 1 ? fmt::format(" ({} times)", count) : ""),
      fields);
}

}  // namespace

EventLog::EventLog(store::History& history) : history_(history), timer_(Source::timer([this] { on_timer(); })) {}

const Json& EventLog::record(Key key, const std::function<Json()>& describe) {
  if (!open_.contains(key) && per_user_[key.uid] >= kMergeProcessesAt) key.pid = 0;
  if (!open_.contains(key) && per_user_[key.uid] >= kMergeCgroupsAt) key.group = key.detail = 0;
  auto found = open_.find(key);
  const bool is_new = found == open_.end();
  if (is_new) {
    found = open_.emplace(key, Open{.event = describe()}).first;
    ++per_user_[key.uid];
  }
  Open& open = found->second;
  ++open.count;
  open.last = wall_time();
  if (is_new) {
    open.event["id"] = last_id_ = std::max(last_id_ + 1, open.last.time_since_epoch().count());
    open.event["time"] = format_time(open.last);
    announce(open);
  }
  if (open.count == open.announced + 1 || is_new)
    timer_.fire_within(std::max<Clock::duration>(open.due - Clock::now(), 1s));
  return open.event;
}

void EventLog::amend(std::int64_t id, const Json& fields) {
  for (auto& [key, open] : open_) {
    if (open.event.at("id") != id) continue;
    open.event.update(fields);
    open.stored = 0;
    announce(open);
  }
}

void EventLog::follow(Follower follower) {
  std::erase_if(followers_, [](const Follower& each) { return !each.is_there(); });
  followers_.push_back(std::move(follower));
}

void EventLog::store(Open& open) {
  if (std::exchange(open.stored, open.count) == open.count) return;
  open.event["count"] = open.event["total"] = open.count;
  open.event["last_time"] = format_time(open.last);
  history_.put(open.event.get<model::Event>());
}

void EventLog::store() {
  for (auto& [key, open] : open_) store(open);
}

void EventLog::announce(Open& open) {
  store(open);
  Json news = open.event;
  news["count"] = open.count - std::exchange(open.announced, open.count);
  open.interval = std::clamp<Clock::duration>(4 * open.interval, 1s, kLongestInterval);
  open.due = Clock::now() + open.interval;
  write_to_journal(news);
  std::erase_if(followers_, [&](const Follower& follower) { return !follower.tell(news); });
}

void EventLog::announce(uid_t uid, pid_t pid) {
  for (auto each = open_.lower_bound({.uid = uid, .pid = pid}); each != open_.end() && each->first.pid == pid; ++each) {
    // A loop of refused opens closes a context each time, and must not be announced each time.
    if (each->second.count != each->second.announced && each->second.interval < kLongestInterval)
      announce(each->second);
  }
}

void EventLog::announce_all() {
  for (auto& [key, open] : open_) {
    if (open.count != open.announced) announce(open);
  }
}

void EventLog::on_timer() {
  Clock::duration next = kLongestInterval;
  for (auto each = open_.begin(); each != open_.end();) {
    Open& open = each->second;
    if (open.count != open.announced && open.due <= Clock::now()) announce(open);
    if (open.count != open.announced) next = std::min(next, open.due - Clock::now());
    const bool is_over = open.count == open.announced && wall_time() - open.last >= kLongestInterval;
    if (is_over) --per_user_[each->first.uid];
    each = is_over ? open_.erase(each) : std::next(each);
  }
  if (!open_.empty()) timer_.fire_within(std::max<Clock::duration>(next, 1s));
}

}  // namespace rdmacg::daemon
