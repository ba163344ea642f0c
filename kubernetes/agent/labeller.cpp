#include "kubernetes/agent/labeller.h"

#include "cli/common/client.h"
#include "cli/limits/label.h"
#include "kubernetes/agent/log.h"

namespace rdmacg::agent {
namespace {

// The daemon forgets by itself what nobody tells it to.
constexpr std::size_t kMostEnded = 1024;

// Null if no daemon answers.
Json send(const model::LabelChange& change) {
  try {
    return cli::label_job(change);
  } catch (const cli::DaemonError& error) {
    log(fmt::format("rdmacgd refuses the labels of pod {}: {}", change.job, error.what()));
    return {{"bounds", Json::object()}};
  } catch (const cli::Error& error) {
    log(error.what());
    return nullptr;
  }
}

}  // namespace

void Labeller::keep_only(const std::set<std::string>& keys) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> gone;
  for (const auto& [key, known] : pods_) {
    if (!keys.contains(key)) gone.push_back(key);
  }
  for (const std::string& key : gone) end(key);
}

void Labeller::remove(const Pod& pod) {
  const std::lock_guard lock(mutex_);
  end(key_of(pod.name));
}

void Labeller::change(const Pod& pod) {
  const std::lock_guard lock(mutex_);
  Known& known = pods_[key_of(pod.name)];
  const Pod before = std::exchange(known.pod, pod);
  if (pod.failures > before.failures) events_.note_failure(pod.name);
  if (!pod.bad_request.empty() && pod.bad_request != before.bad_request) {
    events_.add({pod.name, "RdmaRequestIgnored", "", pod.bad_request,
                 static_cast<std::int64_t>(std::hash<std::string>()(pod.bad_request))});
  }
  // Only once it has a cgroup can the daemon say what its request comes to.
  if (pod.facts == before.facts && pod.bad_request == before.bad_request &&
      (pod.facts.request.empty() || pod.has_started == before.has_started))
    return;
  known.is_told = known.is_spooled = false;
  news_.notify_one();
}

// The caller has the lock.
void Labeller::end(const std::string& key) {
  const auto known = pods_.extract(key);
  if (!known) return;
  ended_.push_back(known.mapped().pod.name);
  if (ended_.size() > kMostEnded) ended_.pop_front();
  news_.notify_one();
}

void Labeller::tell_all_again() {
  const std::lock_guard lock(mutex_);
  for (auto& [key, known] : pods_) known.is_told = known.is_spooled = false;
  news_.notify_one();
}

bool Labeller::tell(const Pod& pod) {
  model::LabelChange change{.job = pod.name.id, .sluid = pod.name.sluid, .labels = pod.facts.labels};
  // A slip in an edit must not cost a running pod what it has been granted.
  if (pod.bad_request.empty() || !pod.facts.request.empty()) change.request = pod.facts.request;
  const Json reply = send(change);
  if (reply.is_null()) return false;
  if (const std::string bounds = cli::bounds_text(reply); !bounds.empty()) {
    events_.add({pod.name, "RdmaRequestBounded", "",
                 fmt::format("{} asks for more than this pod may; it runs with {}",
                             model::request_text(pod.name, pod.facts.request), bounds),
                 static_cast<std::int64_t>(std::hash<std::string>()(bounds))});
  }
  return true;
}

void Labeller::run() {
  for (std::unique_lock lock(mutex_);;) {
    const auto untold = std::ranges::find_if(pods_, [](const auto& entry) { return !entry.second.is_told; });
    if (untold != pods_.end()) {
      untold->second.is_told = true;
      const Pod pod = untold->second.pod;
      lock.unlock();
      const bool is_taken = tell(pod);
      lock.lock();
      if (const auto known = pods_.find(key_of(pod.name)); known != pods_.end()) known->second.is_spooled = !is_taken;
    } else if (!ended_.empty()) {
      const model::JobName pod = std::move(ended_.front());
      ended_.pop_front();
      lock.unlock();
      send({.job = pod.id, .sluid = pod.sluid, .ended = true});
      lock.lock();
    } else if (std::ranges::none_of(pods_, [](const auto& entry) { return entry.second.is_spooled; })) {
      news_.wait(lock);
    } else if (news_.wait_for(lock, std::chrono::seconds(5)) == std::cv_status::timeout &&
               cli::daemon_absence().empty()) {
      // A daemon that was only slow does not look in the runtime folder by itself.
      for (auto& [key, known] : pods_) known.is_told &= !known.is_spooled;
    }
  }
}

}  // namespace rdmacg::agent
