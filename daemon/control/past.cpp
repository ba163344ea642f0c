// The methods that report on what has happened.
#include "daemon/control/methods.h"

namespace rdmacg::daemon {
namespace {

constexpr std::size_t kMaxPage = 1000;

Query read_query(const Call& call, Table table) {
  Query query{.table = table,
              .uid = call.peer.is_admin() ? std::nullopt : std::optional(call.peer.uid),
              .cgroup = cgroup_parameter(call),
              .job = parameter<std::string>(call, "job"),
              .pid = parameter<pid_t>(call, "pid"),
              .before = parameter<std::int64_t>(call, "before")};
  query.limit = parameter<std::size_t>(call, "limit").value_or(query.limit);
  if (query.limit > kMaxPage) throw invalid_parameter("limit");
  return query;
}

// What the archive's SQL does for stored events.
bool selects(const Query& query, const Json& event) {
  const policy::JobName job{text_field(event, "job"), text_field(event, "sluid")};
  return (!query.uid || event.at("uid") == *query.uid) && (!query.pid || event.at("pid") == *query.pid) &&
         (!query.job || job.answers_to(*query.job)) &&
         (!query.cgroup || *query.cgroup == "/" ||
          (text_field(event, "cgroup") + "/").starts_with(*query.cgroup + "/"));
}

// A user learns how much others hold, and not who they are.
Json as_seen_by(const Peer& peer, Json record) {
  if (peer.is_admin() || !record.contains("holders")) return record;
  for (Json& holder : record["holders"]) {
    if (holder.value("uid", Json()) != peer.uid) holder = {{"count", holder.at("count")}};
  }
  return record;
}

void answer(Node& node, const Call& call, const Query& query, const char* field,
            const std::function<void()>& then_follow) {
  node.archive.select(query, [call, field, then_follow](const Result<Json>& records) {
    call.guard([&] {
      if (!records) throw call_error("Failed", records.error());
      Json list = Json::array();
      for (auto record = records->rbegin(); record != records->rend(); ++record)
        list.push_back(as_seen_by(call.peer, *record));
      if (!then_follow) return call.reply({{field, std::move(list)}});
      if (call.stream({{field, std::move(list)}})) then_follow();
    });
  });
}

// Holds back new events until the stored ones have been sent, so that none is lost or counted twice.
std::function<void()> follow(Node& node, const Call& call, const Query& query) {
  const auto early = std::make_shared<std::optional<Json>>(Json::array());
  node.events.announce_all();
  node.events.follow({.is_there = [call] { return call.is_waiting(); },
                      .tell =
                          [call, query, early](const Json& event) {
                            if (!selects(query, event)) return true;
                            if (*early) (*early)->push_back(as_seen_by(call.peer, event));
                            return *early || call.stream({{"events", Json::array({as_seen_by(call.peer, event)})}});
                          }});
  return [call, early] {
    if (const Json held = *std::exchange(*early, std::nullopt); !held.empty())
      static_cast<void>(call.stream({{"events", held}}));
  };
}

}  // namespace

void list_events(Node& node, const Call& call) {
  const Query query = read_query(call, Table::events);
  // The scout may be finding the cause of the latest failure.
  node.scout.post([] { return true; },
                  [&node, call, query](bool) {
                    node.events.store();
                    answer(node, call, query, "events", call.more ? follow(node, call, query) : nullptr);
                  });
}

void list_history(Node& node, const Call& call) {
  answer(node, call, read_query(call, Table::history), "history", nullptr);
}

}  // namespace rdmacg::daemon
