#include "daemon/control/events.h"

#include "daemon/control/history_methods.h"

namespace rdmacg::daemon {
namespace {

// Holds back new events until the returned function says that the stored ones have been sent. So none is
// lost between the two, or counted twice.
std::function<void()> follow(Recorder& recorder, const Call& call, const store::Query& query) {
  const auto early = std::make_shared<std::optional<std::vector<model::Event>>>(std::in_place);
  recorder.follow({.is_there = [call] { return call.is_waiting(); },
                   .tell =
                       [call, query, early](const model::Event& event) {
                         if (!store::selects(query, event)) return true;
                         const model::Event seen = as_seen_by(call.peer, event);
                         if (*early) (*early)->push_back(seen);
                         return *early ? call.is_waiting() : call.stream({{"events", std::vector{seen}}});
                       }});
  return [call, early] {
    const std::vector<model::Event> held = *std::exchange(*early, std::nullopt);
    if (!held.empty()) static_cast<void>(call.stream({{"events", held}}));
  };
}

}  // namespace

void list_events(Recorder& recorder, store::History& history, const Call& call) {
  recorder.when_stored([&recorder, &history, call, query = read_query(call)] {
    list_stored_events(history, call, query, call.more ? follow(recorder, call, query) : nullptr);
  });
}

}  // namespace rdmacg::daemon
