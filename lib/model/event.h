// A refusal or a failure, with its repeats.
#pragma once

#include <sys/types.h>

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/clock.h"
#include "model/connections.h"
#include "model/device_use.h"
#include "model/job_name.h"
#include "protocol/resource.h"

namespace rdmacg::model {

enum class Cause {
  limit,           // one of our limits refused it
  terminated,      // the same, and terminate_after ended the process
  observed,        // an observed limit would have refused it
  kernel_limit,    // a cgroup's rdma.max refused it
  memlock,         // the process had reached RLIMIT_MEMLOCK
  device_full,     // the device's table was full
  meter_quota,     // its cgroup had taken its share of one of the kernel meter's tables
  shut_out,        // a command was rewritten after the kernel meter had checked it, so all are refused
  process_limit,   // another limit of the process, such as that on open files
  device_refused,  // the device may have run out, although its table has room
  firmware,        // the adapter's firmware refused it for another reason
  device_fault,    // the device has failed or gone
  bad_request,     // its arguments are wrong, or too large for the device
  bad_memory,      // its range cannot be pinned
  network,         // its peer's address did not resolve
  denied,          // the process lacks a privilege
  unsupported,     // the device lacks the feature
  transient,       // it will work when it is tried again
  access,          // the device could not be opened
  connection,      // rdma_cm could not make one
  transport,       // a connected QP failed
  error,           // unknown
};

const char* name_of(Cause cause);

// Where a limit comes from.
struct LimitOrigin {
  enum class Kind { rule, set, run, backstop, request, reserve, guarantee };

  Kind kind = Kind::rule;
  std::string source;   // "FILE:LINE", or the command that made it
  std::string pattern;  // the cgroups that it names; empty for a run

  bool operator==(const LimitOrigin&) const = default;
};

const char* name_of(LimitOrigin::Kind kind);

// The limit that a create met: one of ours, an rdma.max, a limit of the process, or the size of a table.
struct Breach {
  Count limit = 0;
  Count held = 0;
  std::optional<std::string> cgroup;  // whose limit it is
  std::optional<Resource> key;        // of an rdma.max
  std::optional<LimitOrigin> origin;  // empty if rdmacg did not set it
  std::optional<Count> hard_limit;    // of a process; kMaxCount if it has none
  std::optional<Count> may_request;   // the most that the job could have asked for, if that is above the limit
  std::optional<Count> guarantee;     // of the job, if `limit` is the size of the common pool

  bool operator==(const Breach&) const = default;
};

// What started a process, and so set its limits.
struct Place {
  enum class Kind { other, login, service, user_service, slurm, pbs, lsf, container, pod };

  Kind kind = Kind::other;
  std::string unit;  // of a service

  bool operator==(const Place&) const = default;
};

// The arguments of a command, by their names in libibverbs. Addresses, flags and codes are text.
using Request = std::map<std::string, std::variant<Count, std::string>>;

struct Event {
  std::int64_t id = 0;
  WallTime time;
  WallTime last_time;
  Count count = 0;  // the occurrences that this report is the first to tell of
  Count total = 0;
  Cause cause = Cause::error;
  std::string message;
  std::string cgroup;
  JobName job;
  pid_t pid = 0;
  uid_t uid = 0;
  std::string command;
  std::string device;
  Resource resource = Resource::other;
  Count amount = 0;
  std::optional<Breach> breach;
  std::optional<int> error;  // the kernel's errno
  std::optional<std::vector<Holder>> holders;

  // The rest is for a command that the kernel rejected.
  std::string finding;  // the row of causes/findings.cpp that explains it; empty if none does
  std::string verb;
  Request request;
  std::string driver;
  std::optional<Place> place;                          // if it met a limit of the process
  std::optional<std::pair<Resource, TableUse>> table;  // if the error could mean that this has run out
  std::vector<std::string> kernel_log;                 // hidden from all but root
  // For `transport`, whose holders are the others that had QPs on the device.
  std::vector<std::string> peers;  // the failed QP's, or else some of the job's
  std::vector<PortChange> port_changes;

  std::string host;           // only among the events of many nodes
  std::string record_origin;  // see Finished::origin

  bool operator==(const Event&) const = default;
};

// A user learns how much others hold, and not who they are. Nor do they get the kernel's log.
void hide_others(uid_t viewer, Event& event);

void to_json(nlohmann::json& json, const Event& event);
void from_json(const nlohmann::json& json, Event& event);

// The fields that hold one value, as text, by their names in reports.
std::vector<std::pair<std::string, std::string>> plain_fields(const Event& event);

}  // namespace rdmacg::model
