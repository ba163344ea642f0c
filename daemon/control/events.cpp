#include "daemon/control/events.h"

#include "daemon/control/history_methods.h"

namespace rdmacg::daemon {
namespace {

// Holds back new events until the returned function says that the stored ones have been sent. So none is
// lost between the two, or counted twice. If that function is dropped instead, so is the follower.
std::function<void()> follow(Recorder& recorder, const Call& call, const store::Query& query) {
  const auto early = std::make_shared<std::vector<model::Event>>();
  const auto is_live = std::make_shared<bool>(false);
  const auto is_there = [call, is_live, waiting = std::weak_ptr(early)] {
    return call.is_waiting() && (*is_live || !waiting.expired());
  };
  recorder.follow({is_there, [=, waiting = std::weak_ptr(early)](const model::Event& event) {
                     if (!is_there()) return false;
                     if (!store::selects(query, event)) return true;
                     const model::Event seen = as_seen_by(call.peer, event);
                     if (*is_live) return call.stream({{"events", std::vector{seen}}});
                     if (const auto held = waiting.lock()) held->push_back(seen);
                     return true;
                   }});
  return [call, early, is_live] {
    *is_live = true;
    if (!early->empty()) static_cast<void>(call.stream({{"events", *early}}));
  };
}

}  // namespace

void list_events(Recorder& recorder, store::History& history, const Call& call) {
  recorder.when_stored([&recorder, &history, call, query = read_query(call)] {
    list_stored_events(history, call, query, call.more ? follow(recorder, call, query) : nullptr);
  });
}

}  // namespace rdmacg::daemon
