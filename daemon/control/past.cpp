// ListEvents: the stored events, and then new ones as they happen.
#include "daemon/control/history_methods.h"
#include "daemon/control/methods.h"

namespace rdmacg::daemon {
namespace {

// Holds back new events until the stored ones have been sent, so that none is lost or counted twice.
std::function<void()> follow(Node& node, const Call& call, const store::Query& query) {
  const auto early = std::make_shared<std::optional<Json>>(Json::array());
  node.events.announce_all();
  node.events.follow({.is_there = [call] { return call.is_waiting(); },
                      .tell =
                          [call, query, early](const Json& json) {
                            const model::Event event = as_seen_by(call.peer, json.get<model::Event>());
                            if (!store::selects(query, event)) return true;
                            if (*early) (*early)->push_back(event);
                            return *early || call.stream({{"events", Json::array({event})}});
                          }});
  return [call, early] {
    if (const Json held = *std::exchange(*early, std::nullopt); !held.empty())
      static_cast<void>(call.stream({{"events", held}}));
  };
}

}  // namespace

void list_events(Node& node, const Call& call) {
  const store::Query query = read_query(call);
  // The scout may be finding the cause of the latest failure.
  node.scout.post([] { return true; },
                  [&node, call, query](bool) {
                    node.events.store();
                    list_stored_events(node.history, call, query, call.more ? follow(node, call, query) : nullptr);
                  });
}

}  // namespace rdmacg::daemon
