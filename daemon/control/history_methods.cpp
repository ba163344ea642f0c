#include "daemon/control/history_methods.h"

#include "daemon/control/targets.h"

namespace rdmacg::daemon {
namespace {

constexpr std::size_t kMaxPage = 1000;
constexpr std::size_t kResultPieceBytes = 64 << 10;

// One record at a time, because a tree of JSON takes many times the memory of its text.
template <typename Record, typename Text>
std::string list_text(const std::vector<Record>& records, const Text& text_of) {
  std::string text = "[";
  for (const Record& record : records) text += (&record == records.data() ? "" : ",") + text_of(record);
  text += "]";
  return text;
}

std::optional<WallTime> time_parameter(const Call& call, const char* name) {
  const auto text = parameter<std::string>(call, name);
  const auto time = text ? parse_time(*text) : std::nullopt;
  if (text && !time) throw invalid_parameter(name);
  return time;
}

store::History::Done reply_to(const Call& call, const std::function<void()>& then_follow = {}) {
  return [call, then_follow](const Result<std::string>& text) {
    call.guard([&] {
      if (!text) throw call_error("Failed", from_bytes(text.error()));
      if (then_follow) return call.stream_text(*text) ? then_follow() : void();
      for (std::size_t at = 0; at < text->size(); at += kResultPieceBytes)
        call.write_result(std::string_view(*text).substr(at, kResultPieceBytes));
      call.end_reply();
    });
  };
}

}  // namespace

store::Query read_query(const Call& call) {
  store::Query query{.uid = parameter<uid_t>(call, "uid"),
                     .cgroup = cgroup_parameter(call),
                     .job = parameter<std::string>(call, "job"),
                     .pid = parameter<pid_t>(call, "pid"),
                     .before = parameter<std::int64_t>(call, "before"),
                     .since = time_parameter(call, "since"),
                     .device = parameter<std::string>(call, "device"),
                     .after = parameter<std::int64_t>(call, "after"),
                     .repeated_after = time_parameter(call, "repeated_after"),
                     .with_timelines = parameter<bool>(call, "timeline").value_or(false)};
  if (!call.peer.is_admin() && std::exchange(query.uid, call.peer.uid).value_or(call.peer.uid) != call.peer.uid) {
    throw call_error("PermissionDenied", "only root can see the records of another user");
  }
  query.limit = parameter<std::size_t>(call, "limit").value_or(query.limit);
  if (query.limit > kMaxPage) throw invalid_parameter("limit");
  return query;
}

model::Event as_seen_by(const Peer& peer, model::Event event) {
  if (!peer.is_admin()) hide_others(peer.uid, event);
  return event;
}

void list_stored_events(store::History& history, const Call& call, const store::Query& query,
                        const std::function<void()>& then_follow) {
  const auto render = [peer = call.peer](const std::vector<model::Event>& events) {
    const auto text_of = [&](const model::Event& event) { return to_text(as_seen_by(peer, event)); };
    return fmt::format(R"({{"events":{}}})", list_text(events, text_of));
  };
  history.events(query, render, reply_to(call, then_follow));
}

void list_history(store::History& history, Count lost_records, const Call& call) {
  const store::Query query = read_query(call);
  const bool brief = parameter<bool>(call, "brief").value_or(false);
  const auto render = [brief, lost_records](const std::vector<model::Finished>& records, const std::string& origin) {
    const auto text_of = [&](const model::Finished& record) { return json_text(record, brief); };
    return fmt::format(R"({{"history":{},"origin":{},"lost_records":{}}})", list_text(records, text_of),
                       to_text(or_null(origin)), lost_records);
  };
  history.finished(query, render, reply_to(call));
}

}  // namespace rdmacg::daemon
