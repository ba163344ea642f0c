// Brings the lines of many exports together, so that each record and each node counts once.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "cli/records/lines.h"

namespace rdmacg::cli {

// A record is known by its origin and id. One without an origin, as releases up to 0.3.0 exported them, is known by
// its host, id and contents, and may be one that comes with an origin too.
class Merger {
 public:
  Merger(const Selection& selection, const Visitor& visitor);
  Merger(const Merger&) = delete;
  Merger& operator=(const Merger&) = delete;

  // A `host` is the node that was asked, and replaces the one in the line.
  LineRead read(std::string_view line, std::string_view host);
  // Whether a record that was selected names its cluster.
  [[nodiscard]] bool has_seen_cluster() const { return has_seen_cluster_; }
  // Visits the events and the nodes, and returns the nodes' names.
  std::multiset<std::string> finish();

 private:
  struct Origin {
    std::string name;             // that its records are given: the first that was read
    std::set<std::string> names;  // all that it has had
    std::unordered_set<std::int64_t> ids;
  };

  // An id, an origin, and without that a host.
  using EventKey = std::tuple<std::int64_t, std::string, std::string>;

  Origin& note_origin(const std::string& origin, const std::string& host);
  void name_host(std::string& host, const std::string& origin);
  bool is_new(const model::Finished& record);
  void take(model::Event& event);
  void take(NodeState& node);
  void join_events_to_their_origins();
  [[nodiscard]] bool is_outdated(const NodeState& node) const;

  const Selection& selection_;
  const Visitor& visitor_;
  Visitor deduplicating_;
  std::string_view asked_;
  bool has_seen_cluster_ = false;
  std::map<std::string, Origin> origins_;
  // By host and a hash of the record: whether a copy with an origin has been read.
  std::map<std::string, std::unordered_map<std::uint64_t, bool>> contents_;
  std::map<EventKey, model::Event> events_;
  std::map<std::pair<std::string, std::string>, NodeState> nodes_;  // by origin, and without that by host
};

}  // namespace rdmacg::cli
