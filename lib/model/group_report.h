// A group's use and limits: live in a status report, or final in the history.
#pragma once

#include <sys/types.h>

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "model/connections.h"
#include "model/job_name.h"
#include "model/labels.h"
#include "model/timeline.h"

namespace rdmacg::model {

enum class GroupKind {
  cgroup,
  job,  // a job's own cgroup, and not one of its steps
  run,  // the processes of one `rdmactl run`
};

const char* name_of(GroupKind kind);
GroupKind group_kind_named(std::string_view name);

// One resource of one group on one device. The counts include descendants.
struct Usage {
  Count current = 0;
  Count peak = 0;
  Count refused = 0;
  Count would_refuse = 0;
  std::optional<Count> limit;
  std::optional<Count> effective_limit;  // the least on the path to the root
  std::optional<Count> observed_limit;
  std::optional<Count> kernel_limit;  // its own rdma.max
  std::optional<Count> created;       // empty in older records
  std::optional<Count> held_at_end;   // by its contexts when they closed; only in the history
  std::optional<Count> held_seconds;  // its use summed over its life; only in the history
  std::optional<Count> guarantee;     // its part, if it is a live workload and the table has a guarantee
  std::optional<Count> room;          // with that: how much more it could get now

  [[nodiscard]] bool has_own_limit() const { return limit || observed_limit || kernel_limit; }
  // A brief report leaves out a resource with no count and no limit of its own.
  [[nodiscard]] bool is_blank() const { return peak == 0 && refused == 0 && would_refuse == 0 && !has_own_limit(); }

  bool operator==(const Usage&) const = default;
};

// Empty where the report leaves a resource out.
using DeviceUsage = PerResource<std::optional<Usage>>;

// A rule that applies to a group.
struct RuleMatch {
  std::string cgroup;
  std::string device;
  bool observes = false;
  Match match;
  bool may_use_reserve = false;

  bool operator==(const RuleMatch&) const = default;
};

struct GroupReport {
  std::string path;
  GroupKind kind = GroupKind::cgroup;
  JobName job;  // that it is or is part of
  std::optional<uid_t> uid;
  std::optional<WallTime> started;  // when its first context was opened
  std::string preset;
  std::vector<RuleMatch> rules;
  std::map<std::string, DeviceUsage> devices;
  std::optional<Timeline> timeline;  // only if it was asked for
  Labels labels;                     // with those of its ancestors
  std::string request;
  std::optional<Count> cpus;  // when it started
  bool overlaps = false;      // its use is also that of other groups: it is a part of a job, or only holds others
  Connections connections;

  bool operator==(const GroupReport&) const = default;
};

// A record of the history. Its group holds nothing any more, so `current` is not reported.
struct Finished {
  std::int64_t id = 0;
  std::string host;
  WallTime ended;
  GroupReport group;
  std::string origin;  // with the id, it tells the record from those of every other node; empty until it is on disk

  bool operator==(const Finished&) const = default;
};

struct DeviceReport {
  std::string name;
  PerResource<std::optional<Count>> tables;  // empty where the device reports no real size
};

// A report of a large node has hundreds of thousands of figures, so these build no tree of them.
std::string json_text(const GroupReport& report);
// `brief` leaves out the resources that are blank.
std::string json_text(const Finished& record, bool brief);

void to_json(nlohmann::json& json, const RuleMatch& rule);
void from_json(const nlohmann::json& json, RuleMatch& rule);
void to_json(nlohmann::json& json, const GroupReport& report);
void to_json(nlohmann::json& json, const Finished& record);
void to_json(nlohmann::json& json, const DeviceReport& report);

}  // namespace rdmacg::model
