#include "cli/records/merger.h"

namespace rdmacg::cli {
namespace {

// Beyond these, the oldest events are dropped.
constexpr std::size_t kMostEvents = 100'000;
// A node that exports has done so three times by then.
constexpr auto kLongestSilence = std::chrono::minutes(15);

std::uint64_t hash_of(const model::Finished& record) {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  const auto started = record.group.started.value_or(WallTime()).time_since_epoch().count();
  return (std::hash<std::string>()(record.group.path) * kOdd + record.id) * kOdd + started;
}

}  // namespace

Merger::Merger(const Selection& selection, const Visitor& visitor) : selection_(selection), visitor_(visitor) {
  // Also for a visitor of events alone: a finished job tells which name its node had then.
  if (visitor.finished || visitor.event)
    deduplicating_.finished = [this](model::Finished& record) {
      if (!asked_.empty()) record.host = asked_;
      note_origin(record.origin, record.host);
      if (!visitor_.finished || !selection_.takes(record) || !is_new(record)) return;
      name_host(record.host, record.origin);
      has_seen_cluster_ |= !record.group.job.cluster.empty();
      visitor_.finished(record);
    };
  if (visitor.running)
    deduplicating_.running = [this](model::Finished& record) {
      name_host(record.host, record.origin);
      if (!selection_.takes(record)) return;
      has_seen_cluster_ |= !record.group.job.cluster.empty();
      visitor_.running(record);
    };
  if (visitor.event) deduplicating_.event = [this](model::Event& event) { take(event); };
  deduplicating_.node = [this](NodeState& node) { take(node); };
}

LineRead Merger::read(std::string_view line, std::string_view host) {
  asked_ = host;
  return read_line(line, deduplicating_);
}

Merger::Origin& Merger::note_origin(const std::string& origin, const std::string& host) {
  Origin& known = origins_[origin];
  if (known.name.empty()) known.name = host;
  known.names.insert(host);
  return known;
}

void Merger::name_host(std::string& host, const std::string& origin) {
  if (!asked_.empty()) host = asked_;
  const std::string& name = note_origin(origin, host).name;
  if (asked_.empty() && !origin.empty()) host = name;
}

bool Merger::is_new(const model::Finished& record) {
  const bool has_origin = !record.origin.empty();
  const bool is_known = has_origin && !origins_[record.origin].ids.insert(record.id).second;
  const auto [alike, is_first] = contents_[record.host].try_emplace(hash_of(record), has_origin);
  if (is_known || is_first) return !is_known;
  // A copy without an origin stands for one record that has one, and no more.
  return has_origin && std::exchange(alike->second, true);
}

// A later copy of an event has its later repeats.
void Merger::take(model::Event& event) {
  if (!selection_.takes(event)) return;
  has_seen_cluster_ |= !event.job.cluster.empty();
  name_host(event.host, event.record_origin);
  model::Event& known = events_[{event.id, event.record_origin, event.record_origin.empty() ? event.host : ""}];
  if (event.total >= known.total) known = std::move(event);
  if (events_.size() > kMostEvents) events_.erase(events_.begin());
}

void Merger::take(NodeState& node) {
  name_host(node.host, node.origin);
  NodeState& known = nodes_[{node.origin, node.origin.empty() || !asked_.empty() ? node.host : ""}];
  if (std::pair(node.has_devices, node.time) >= std::pair(known.has_devices, known.time)) known = std::move(node);
}

// Of the events with one id, those without an origin sort first.
void Merger::join_events_to_their_origins() {
  std::erase_if(events_, [&](const auto& entry) {
    const model::Event& old = entry.second;
    if (!old.record_origin.empty()) return false;
    for (auto other = events_.upper_bound(entry.first); other != events_.end() && other->second.id == old.id; ++other) {
      model::Event& event = other->second;
      if (event.record_origin.empty() || !origins_.at(event.record_origin).names.contains(old.host) ||
          event.pid != old.pid || event.time != old.time)
        continue;
      event.count = event.total = std::max(event.total, old.total);
      event.last_time = std::max(event.last_time, old.last_time);
      return true;
    }
    return false;
  });
}

// A node that loses its history at each boot leaves an origin behind each time. Two nodes that share a name both go on.
bool Merger::is_outdated(const NodeState& node) const {
  return std::ranges::any_of(nodes_, [&](const auto& entry) {
    const NodeState& other = entry.second;
    if (node.origin.empty() && !other.origin.empty())
      return other.time >= node.time && origins_.at(other.origin).names.contains(node.host);
    return other.time > node.time + kLongestSilence && other.host == node.host;
  });
}

std::multiset<std::string> Merger::finish() {
  join_events_to_their_origins();
  for (auto& [key, event] : events_) visitor_.event(event);
  std::vector<NodeState*> current;
  for (auto& [key, node] : nodes_) {
    if (!is_outdated(node)) current.push_back(&node);
  }
  std::ranges::stable_sort(current, {}, &NodeState::host);
  std::multiset<std::string> hosts;
  for (NodeState* node : current) {
    hosts.insert(node->host);
    selection_.narrow(*node);
    if (visitor_.node) visitor_.node(*node);
  }
  // Of a file that has lost its first line.
  if (hosts.empty())
    std::ranges::transform(contents_, std::inserter(hosts, hosts.end()), [](const auto& entry) { return entry.first; });
  return hosts;
}

}  // namespace rdmacg::cli
