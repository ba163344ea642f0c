// What a meter reports: a command or a connection that failed, or a create that an observed limit would have refused.
#pragma once

#include <functional>

#include "base/text.h"
#include "causes/findings.h"
#include "daemon/devices/holdings.h"
#include "daemon/groups/reports.h"
#include "host/process.h"
#include "protocol/attempt.h"

namespace rdmacg::daemon {

// The state of a process and its device at the moment of a failure. The daemon may look much later.
struct Snapshot {
  host::ProcessLimit locked_memory;
  host::ProcessLimit descriptors;
  Count device_use = 0;       // of the resource, by all processes; only the kernel meter knows it
  std::uint64_t network = 0;  // its namespace
};

// Tells a meter which event has counted some occurrences, and the event's total with them.
struct Receipt {
  Count occurrences;
  std::function<void(std::int64_t event, Count total)> sign;
};

// Holders are read when the daemon takes a failure. Any later than this, they could be others.
inline constexpr std::chrono::seconds kHoldersLast{5};

struct Failure {
  enum class Kind {
    refused,     // by one of our limits
    terminated,  // the same, and terminate_after ends the process
    observed,    // it went ahead, past an observed limit
    failed,      // the kernel or the driver rejected it
    over_quota,  // the kernel meter refused it for want of room in its own tables
    shut_out,    // the kernel meter refuses every command of its cgroup
  };

  Kind kind = Kind::failed;
  pid_t pid = 0;
  uid_t uid = 0;
  std::string command;  // as the meter knows it, in case the process has ended
  std::uint64_t group = 0;
  std::uint64_t workload = 0;  // the id of that group's
  std::string cgroup;
  model::JobName job;
  const Device* device = nullptr;
  Resource resource = Resource::other;
  Count amount = 0;
  Count bytes = 0;  // that it would have pinned

  std::optional<model::Breach> breach;  // our limit, or for `failed` an rdma.max that was full
  int error = 0;                        // for `failed`
  Attempt attempt{};                    // for `failed`
  bool is_hearsay = false;              // the process has told of it, and may have lied
  Count streak = 0;                     // for `terminated`: refusals in a row

  causes::Transport transport;  // for Verb::transfer, as are the others that had QPs on the device
  std::vector<Holding> others;

  Count occurrences = 1;
  std::chrono::microseconds age{};   // of the last
  std::chrono::microseconds span{};  // from the first to the last
  std::optional<Snapshot> snapshot;
  std::vector<Receipt> receipts;
  std::int64_t replays = 0;  // an earlier daemon's event, whose total `occurrences` is
};

inline Verb verb_of(const Failure& failure) { return static_cast<Verb>(failure.attempt.arguments.verb); }

// For Verb::open_node.
inline std::string node_of(const Failure& failure) { return from_array(failure.attempt.part.name); }

// The kernel's controller refuses with EAGAIN, and only what takes a handle.
inline bool may_be_rdma_max(const Failure& failure) {
  return failure.error == EAGAIN && takes_handle(verb_of(failure));
}

}  // namespace rdmacg::daemon
