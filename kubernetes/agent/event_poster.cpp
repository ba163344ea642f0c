#include "kubernetes/agent/event_poster.h"

#include <thread>

#include "kubernetes/agent/log.h"

namespace rdmacg::agent {
namespace {

using namespace std::chrono_literals;

// As client-go has it: so many for a pod at once, and then one in that time.
constexpr int kBurst = 25;
constexpr std::chrono::minutes kRefill{5};
constexpr std::chrono::milliseconds kBetweenPosts{200};

constexpr std::size_t kMostSeries = 1024;
constexpr std::size_t kMostSeriesOfPod = 16;
constexpr std::size_t kMostIds = 16;
constexpr std::size_t kMessageBytes = 1024;

std::string cut_to_size(const std::string& message) {
  std::string text = printable(message);
  if (text.size() <= kMessageBytes) return text;
  std::size_t end = kMessageBytes - 3;
  while (first_character(std::string_view(text).substr(end)).size == 0) --end;
  return text.substr(0, end) + "...";
}

std::string series_key(const Notice& notice) { return notice.reason + " " + notice.kind; }

std::string whole_seconds(WallTime time) { return format_time(time).substr(0, 19) + "Z"; }

}  // namespace

void EventPoster::add(const Notice& notice) {
  const std::lock_guard lock(mutex_);
  const std::string key = series_key(notice);
  OfPod& pod = pods_[notice.pod.sluid];
  pod.last_news = Clock::now();
  if (!pod.series.contains(key)) {
    if (pod.series.size() == kMostSeriesOfPod) return;
    pod.series[key].first = notice.time;
    ++size_;
  }
  Series& series = pod.series[key];
  Count& known = series.totals[notice.id];
  series.count += notice.total - std::min(notice.total, known);
  known = std::max(known, notice.total);
  if (series.totals.size() > kMostIds) series.totals.erase(series.totals.begin());
  series.latest = notice;
  series.latest.message = cut_to_size(notice.message);
  while (size_ > kMostSeries || pods_.size() > kMostSeries) {
    const auto oldest = std::ranges::min_element(pods_, {}, [](const auto& entry) { return entry.second.last_news; });
    size_ -= oldest->second.series.size();
    pods_.erase(oldest);
  }
  news_.notify_one();
}

void EventPoster::note_failure(const model::JobName& pod) {
  const std::lock_guard lock(mutex_);
  if (!pods_.contains(pod.sluid)) return;
  for (auto& [key, series] : pods_.at(pod.sluid).series) series.latest.awaits_failure = false;
  news_.notify_one();
}

// A new Event goes before a new count, and else the pod that has posted least goes first.
std::pair<EventPoster::OfPod*, EventPoster::Series*> EventPoster::choose(Clock::time_point& next) {
  std::pair<OfPod*, Series*> best;
  for (auto& [uid, pod] : pods_) {
    const Clock::time_point allowed = pod.spent_until - (kBurst - 1) * kRefill;
    for (auto& [key, series] : pod.series) {
      if (!series.is_due()) continue;
      if (allowed > Clock::now()) {
        next = std::min(next, allowed);
      } else if (best.first == nullptr || std::pair(series.posted != 0, pod.spent_until) <
                                              std::pair(best.second->posted != 0, best.first->spent_until)) {
        best = {&pod, &series};
      }
    }
  }
  return best;
}

// Its name follows from what it is about, so the next agent goes on with the same Event.
void EventPoster::post(const Series& series) const {
  constexpr long kNotFound = 404;
  constexpr long kConflict = 409;
  const Notice& notice = series.latest;
  const model::PodName pod = model::split_pod_name(notice.pod.id).value_or(model::PodName());
  const std::string name =
      fmt::format("rdmacg.{}.{:x}", notice.pod.sluid, std::hash<std::string>()(notice.reason + notice.kind));
  const std::string path = fmt::format("/api/v1/namespaces/{}/events", pod.space);
  const Json news{{"message", notice.message},
                  {"count", std::min<Count>(series.count, INT32_MAX)},
                  {"lastTimestamp", whole_seconds(notice.time)}};
  Json whole{{"metadata", {{"name", name}}},
             {"involvedObject",
              {{"apiVersion", "v1"},
               {"kind", "Pod"},
               {"namespace", pod.space},
               {"name", pod.name},
               {"uid", notice.pod.sluid}}},
             {"type", "Warning"},
             {"reason", notice.reason},
             {"firstTimestamp", whole_seconds(series.first)},
             {"source", {{"component", "rdmacg"}, {"host", node_}}}};
  whole.update(news);
  const Request create{path, "POST", whole};
  const Request update{path + "/" + name, "PATCH", news};
  try {
    const Response done(api_, series.posted == 0 ? create : update);
  } catch (const ApiError& error) {
    // The server drops an Event after an hour.
    if (error.status != (series.posted == 0 ? kConflict : kNotFound)) throw;
    const Response done(api_, series.posted == 0 ? update : create);
  }
}

void EventPoster::run() {
  Trouble trouble("Events can be posted again");
  for (Backoff backoff;; std::this_thread::sleep_for(kBetweenPosts)) {
    std::unique_lock lock(mutex_);
    Clock::time_point next = Clock::now() + 1h;
    const Series* chosen = choose(next).second;
    if (chosen == nullptr) {
      news_.wait_until(lock, next);
      continue;
    }
    const Series series = *chosen;
    lock.unlock();
    try {
      post(series);
      backoff.reset();
      trouble.clear();
    } catch (const ApiError& error) {
      trouble.note(error.what());
      // Any other refusal would only be repeated, as for a namespace that is being deleted.
      if (error.status / 100 != 4 || error.status == 401 || error.status == 429) {
        backoff.wait(error.retry_after);
        continue;
      }
    }
    lock.lock();
    const auto pod = pods_.find(series.latest.pod.sluid);
    const std::string key = series_key(series.latest);
    if (pod == pods_.end() || !pod->second.series.contains(key)) continue;
    pod->second.spent_until = std::max(pod->second.spent_until, Clock::now()) + kRefill;
    pod->second.series.at(key).posted = series.count;
  }
}

}  // namespace rdmacg::agent
