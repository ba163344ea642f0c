// What commands ask the daemon.
#pragma once

#include "cli/common/filter.h"
#include "model/event.h"
#include "model/node_report.h"

namespace rdmacg::cli {

inline constexpr std::size_t kAllRecords = std::numeric_limits<std::size_t>::max();

// It may move from its argument.
template <typename Record>
using Visit = std::function<void(Record&)>;

// The newest `count` that the parameters of ListEvents or ListHistory select, newest first.
void each_event(const Json& parameters, std::size_t count, const Visit<model::Event>& visit);
// Returns the number of jobs that the daemon knows its history to lack.
Count each_finished(const Json& parameters, std::size_t count, const Visit<model::Finished>& visit);

// The same, oldest first.
std::vector<model::Event> newest_events(const Filter& filter, std::size_t count);
std::vector<model::Finished> newest_with_timelines(const Filter& filter, std::size_t count);

enum class Timelines { without, with };

struct LiveNode {
  model::MeterTraits meter;
  bool is_disabled = false;
};

// Visits the target's live groups as they arrive, parents first. A resource whose figures are blank may be left out.
LiveNode each_live_group(const Filter& target, const Visit<model::GroupReport>& visit,
                         Timelines timelines = Timelines::without);

// The same, but it is no error if the target has ended, or is another user's.
void each_visible_group(const Filter& target, const Visit<model::GroupReport>& visit,
                        Timelines timelines = Timelines::without);

// As each_live_group, all at once.
struct LiveGroups {
  std::vector<model::GroupReport> groups;
  LiveNode node;
};
LiveGroups live_groups(const Filter& target);

std::vector<model::ProcessReport> processes_of(const Filter& target);
std::vector<model::DeviceUse> device_uses();
// Those of a reply to ListDevices that the filter takes. It is an error if it names devices and takes none.
std::vector<model::DeviceUse> device_uses(const Json& reply, const Filter& filter);
model::Description describe_daemon();
model::AuditReport quick_audit();
model::MeterTraits meter_in_charge();

}  // namespace rdmacg::cli
