#include "kubernetes/agent/pod_watch.h"

#include "kubernetes/agent/log.h"

namespace rdmacg::agent {
namespace {

using Step = Json::parse_event_t;

constexpr long kGone = 410;
constexpr long kTimeout = 504;  // also for a version that the server has never had, as after a restore

bool keeps(Step step, const Json& parsed) {
  return step != Step::key || is_needed_key(parsed.get_ref<const std::string&>());
}

class PodWatch {
 public:
  PodWatch(const Api& api, const std::string& node, Labeller& labeller)
      : api_(api), path_("/api/v1/pods?fieldSelector=spec.nodeName%3D" + node), labeller_(labeller) {}

  // One request. It returns whether the next may follow at once.
  bool step() {
    try {
      return version_.empty() ? list() : watch();
    } catch (const ApiError& error) {
      if (error.status == kGone || error.status == kTimeout) version_.clear();
      if (error.status != kGone) throw;
      return false;
    }
  }

 private:
  // The first comes from the server's cache, which costs it least. A later one must not be older than what we have
  // seen.
  bool list() {
    Response response(api_, {path_ + (has_listed_ ? "" : "&resourceVersion=0")});
    std::set<std::string> keys;
    const Json rest = Json::parse(response.body(), [&](int depth, Step step, const Json& parsed) {
      if (step != Step::object_end || depth != 2) return keeps(step, parsed);
      const Pod pod = pod_of(parsed);
      keys.insert(key_of(pod.name));
      labeller_.change(pod);
      return false;
    });
    version_ = rest.at("metadata").at("resourceVersion");
    has_listed_ = true;
    labeller_.keep_only(keys);
    return true;
  }

  // Bookmarks keep the version fresh, so that a quiet node need not list again.
  bool watch() {
    using namespace std::chrono_literals;
    const std::chrono::seconds lasts(300 + std::random_device()() % 300);
    const auto began = std::chrono::steady_clock::now();
    Response response(
        api_, {.path = fmt::format("{}&watch=1&allowWatchBookmarks=true&resourceVersion={}&timeoutSeconds={}", path_,
                                   version_, lasts.count()),
               .timeout = lasts + 30s});
    for (std::string line; std::getline(response.body(), line);) {
      take(Json::parse(line, [](int /*depth*/, Step step, const Json& parsed) { return keeps(step, parsed); }));
      std::string().swap(line);  // one pod can have a megabyte
    }
    return std::chrono::steady_clock::now() - began > 1s;
  }

  void take(const Json& event) {
    const std::string type = event.at("type");
    const Json& object = event.at("object");
    if (type == "ERROR")
      throw ApiError("the watch of pods failed: " + text_field(object, "message"), object.value("code", 0L));
    if (type == "ADDED" || type == "MODIFIED") labeller_.change(pod_of(object));
    if (type == "DELETED") labeller_.remove(pod_of(object));
    version_ = object.at("metadata").at("resourceVersion");
  }

  const Api& api_;
  const std::string path_;
  Labeller& labeller_;
  std::string version_;
  bool has_listed_ = false;
};

}  // namespace

void watch_pods(const Api& api, const std::string& node, Labeller& labeller) {
  PodWatch watch(api, node, labeller);
  Trouble trouble("the API server answers again");
  for (Backoff backoff;;) {
    const auto began = std::chrono::steady_clock::now();
    std::optional<std::chrono::seconds> wait = std::chrono::seconds(0);
    try {
      if (watch.step()) wait.reset();
      trouble.clear();
    } catch (const ApiError& error) {
      trouble.note(error.what());
      wait = error.retry_after;
    } catch (const Json::exception& error) {
      trouble.note(fmt::format("cannot read the API server's pods: {:.300}", error.what()));
    }
    // A list that works is no sign of health while every watch after it fails.
    if (std::chrono::steady_clock::now() - began > std::chrono::minutes(1)) backoff.reset();
    if (wait) backoff.wait(*wait);
  }
}

}  // namespace rdmacg::agent
