#include "cli/why/culprit.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "causes/findings.h"

namespace rdmacg::cli {
namespace {

using namespace std::chrono_literals;
using model::Event;

// A peer can wait for minutes before it gives up.
constexpr auto kLongestWait = 10min;
// A program that fails over something does so within this.
constexpr auto kTimeToFail = 1min;
constexpr auto kClocksDiffer = 1s;

Culprit culprit_of(const Event& event) {
  return {event.host, event.time, fmt::format("{}[{}] {}", event.command, event.pid, event.message), event.id};
}

Culprit culprit_of(const std::string& host, const model::Exit& exit) {
  return {host, exit.time, fmt::format("{}[{}] {}", exit.command, exit.pid, exit_text(exit))};
}

void keep_earliest(std::optional<Culprit>& earliest, Culprit other) {
  if (!earliest || other.time < earliest->time) earliest = std::move(other);
}

// A port that has gone down, or has lost the address that the job was using.
std::optional<Culprit> fallen_port(const std::vector<Event>& events, const NodeConnections& nodes,
                                   const auto& is_near) {
  std::optional<Culprit> first;
  for (const Event& event : events) {
    if (event.finding == "port_lost" && is_near(event.last_time)) keep_earliest(first, culprit_of(event));
  }
  if (first) return first;
  for (const auto& [host, node] : nodes) {
    for (const model::PortChange& change : node.port_changes) {
      if (is_near(change.time) && change.kind != model::PortChange::Kind::state)
        keep_earliest(first, {host, change.time, fmt::format("its port {} {}", change.port, change.what)});
    }
  }
  return first;
}

// Of processes that are no victims themselves.
std::optional<Culprit> first_exit(const std::vector<Event>& events, const NodeConnections& nodes, const auto& fits) {
  std::optional<Culprit> first;
  for (const auto& [host, node] : nodes) {
    for (const model::Exit& exit : node.exits) {
      const auto is_its_loss = [&, &host = host](const Event& event) {
        return may_be_victim(event) && event.host == host && (event.pid == exit.pid || event.time <= exit.time);
      };
      if (fits(exit) && std::ranges::none_of(events, is_its_loss)) keep_earliest(first, culprit_of(host, exit));
    }
  }
  return first;
}

}  // namespace

bool may_be_victim(const Event& event) { return causes::role_of(event) == causes::Role::victim; }

std::optional<Culprit> find_culprit(const std::vector<Event>& events, const NodeConnections& nodes) {
  const auto victim = std::ranges::find_if(events, may_be_victim);
  if (victim == events.end()) return std::nullopt;
  const auto is_before = [](WallTime time, WallTime end, auto most) {
    return time >= end - most && time <= end + kClocksDiffer;
  };
  const auto is_near = [&](WallTime time) { return is_before(time, victim->time, kLongestWait); };
  if (auto port = fallen_port(events, nodes, is_near)) return port;

  const auto failure_before = [&](WallTime end, auto most) -> std::optional<Culprit> {
    const auto found = std::ranges::find_if(events, [&](const Event& each) {
      return !may_be_victim(each) && !causes::is_harmless(each) && each.time <= end + kClocksDiffer &&
             each.last_time >= end - most;
    });
    return found == events.end() ? std::nullopt : std::optional(culprit_of(*found));
  };
  // A job gets over some refusals, so an older one counts only if no process has failed since.
  auto exit =
      first_exit(events, nodes, [&](const model::Exit& each) { return !each.is_clean() && is_near(each.time); });
  if (auto failure = failure_before(exit ? exit->time : victim->time, kTimeToFail)) return failure;
  if (exit) return exit;
  if (auto early = first_exit(events, nodes,
                              [&](const model::Exit& each) { return is_before(each.time, victim->time, kTimeToFail); }))
    return early;
  return failure_before(victim->time, kLongestWait);
}

std::optional<Culprit> first_bad_exit(const NodeConnections& nodes) {
  WallTime last;
  for (const auto& [host, node] : nodes) {
    for (const model::Exit& exit : node.exits) last = exit.is_clean() ? last : std::max(last, exit.time);
  }
  return first_exit({}, nodes,
                    [&](const model::Exit& each) { return !each.is_clean() && each.time >= last - kTimeToFail; });
}

std::vector<std::string> lost_peers(const std::vector<Event>& events, const NodeConnections& nodes) {
  std::set<std::string> peers;
  for (const Event& event : events) {
    if (may_be_victim(event) && event.peers.size() == 1) peers.insert(event.peers.front());
  }
  std::vector<std::string> named;
  for (const std::string& peer : peers) {
    const auto node = std::ranges::find_if(
        nodes, [&](const auto& each) { return std::ranges::count(each.second.addresses, peer) != 0; });
    named.push_back(fmt::format("{} ({})", peer, node == nodes.end() ? "on none of these nodes" : node->first));
  }
  return named;
}

}  // namespace rdmacg::cli
