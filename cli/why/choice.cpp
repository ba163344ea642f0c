#include "cli/why/choice.h"

#include <fmt/format.h>
#include <unistd.h>

#include "causes/findings.h"
#include "cli/common/output.h"

namespace rdmacg::cli {
namespace {

// A program that cannot do without something ends within this of being refused it.
constexpr std::chrono::seconds kTimeToGiveUp(10);

// Known causes come before other errors. Observations, and errors that middleware provokes on purpose, come last.
enum class Rank { known_cause, other_error, harmless };

Rank rank_of(const model::Event& event) {
  if (causes::is_harmless(event)) return Rank::harmless;
  return event.cause == model::Cause::error ? Rank::other_error : Rank::known_cause;
}

// Middleware opens every device that it sees, and a job may have been given only one.
bool is_one_of_several(const model::Event& event) {
  return causes::is_trial(event) || event.cause == model::Cause::access ||
         causes::role_of(event) == causes::Role::one_of_several;
}

}  // namespace

std::vector<model::Event> most_telling(std::vector<model::Event> events) {
  std::reverse(events.begin(), events.end());
  const auto latest =
      std::ranges::find_if(events, [](const model::Event& event) { return rank_of(event) != Rank::harmless; });
  const std::int64_t latest_id = latest == events.end() ? 0 : latest->id;
  std::ranges::stable_sort(events, {}, rank_of);
  std::vector<model::Event> chosen;
  for (model::Event& event : events) {
    if (chosen.size() < kExplained || event.id == latest_id) chosen.push_back(std::move(event));
  }
  std::ranges::sort(chosen, {}, [](const model::Event& event) {
    return std::tuple(causes::is_harmless(event), event.last_time, event.id);
  });
  return chosen;
}

void drop_earlier_jobs(JobIndex& jobs, std::vector<model::Event>& events) {
  for (const model::Event& event : events) jobs.number_of(event);
  const std::size_t dropped =
      std::erase_if(events, [&](const model::Event& event) { return jobs.is_superseded(jobs.number_of(event)); });
  if (dropped != 0)
    complain(fmt::format("an earlier job had that id, and {}; see rdmactl events", counted(dropped, "event")));
}

bool may_be_overcome(const model::Event& event) {
  return is_one_of_several(event) || event.cause == model::Cause::connection;
}

bool is_overcome(const model::Event& event, const model::Connections& connections) {
  // When two ranks connect to each other at once, one rejects the other's request.
  const WallTime since = event.last_time - std::chrono::seconds(event.finding == "cm_rejected" ? 2 : 0);
  const auto wanted = event.request.find("dgid");
  const auto is_later = [&](const model::Peer& peer) {
    const bool is_same = wanted == event.request.end() || wanted->second == model::Request::mapped_type(peer.address);
    return peer.time >= since && (is_one_of_several(event) || is_same);
  };
  const auto has_gone_on = [&](const model::Exit& exit) {
    return is_one_of_several(event) && exit.time >= since + (exit.is_clean() ? std::chrono::seconds(0) : kTimeToGiveUp);
  };
  return may_be_overcome(event) &&
         (std::ranges::any_of(connections.peers, is_later) || std::ranges::any_of(connections.exits, has_gone_on));
}

std::string no_record_of(const Filter& filter) {
  return fmt::format("no record of {}{}", filter.target_name(), geteuid() == 0 ? "" : " that you may see");
}

std::string no_failure_of(const Filter& filter) {
  return "No failure is on record" + (filter.has_target() ? " for " + filter.target_name() : "");
}

}  // namespace rdmacg::cli
