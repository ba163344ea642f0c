// A refusal or a failed create, with its repeats.
#pragma once

#include <sys/types.h>

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "model/job_name.h"
#include "protocol/resource.h"

namespace rdmacg::model {

enum class Cause {
  limit,         // one of our limits refused it
  terminated,    // the same, and terminate_after ended the process
  observed,      // an observed limit would have refused it
  kernel_limit,  // a cgroup's rdma.max refused it
  memlock,       // the process had reached RLIMIT_MEMLOCK
  device_full,   // the device's table was full
  meter_quota,   // its cgroup had taken its share of one of the kernel meter's tables
  shut_out,      // a command was rewritten after the kernel meter had checked it, so all are refused
  error,         // anything else
};

const char* name_of(Cause cause);

// Where a limit comes from.
struct LimitOrigin {
  enum class Kind { rule, set, run, backstop };

  Kind kind = Kind::rule;
  std::string source;   // "FILE:LINE", or the command that made it
  std::string pattern;  // the cgroups that it names; empty for a run

  bool operator==(const LimitOrigin&) const = default;
};

// The limit that a create met: one of ours, an rdma.max, RLIMIT_MEMLOCK or the size of a table.
struct Breach {
  Count limit = 0;
  Count held = 0;
  std::optional<std::string> cgroup;  // whose limit it is
  std::optional<Resource> key;        // of an rdma.max
  std::optional<LimitOrigin> origin;  // empty if rdmacg did not set it

  bool operator==(const Breach&) const = default;
};

// A job, or else a cgroup, that holds some of a resource.
struct Holder {
  struct Identity {
    std::string cgroup;
    std::string job;
    uid_t uid = 0;
    pid_t pid = 0;  // of its largest process
    std::string command;
    bool metered = true;

    bool operator==(const Identity&) const = default;
  };

  Count count = 0;
  std::optional<Identity> identity;  // hidden from other users

  bool operator==(const Holder&) const = default;
};

inline constexpr std::size_t kListedHolders = 5;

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

  bool operator==(const Event&) const = default;
};

void to_json(nlohmann::json& json, const Event& event);
void from_json(const nlohmann::json& json, Event& event);

// The fields that hold one value, as text, by their names in reports.
std::vector<std::pair<std::string, std::string>> plain_fields(const Event& event);

}  // namespace rdmacg::model
