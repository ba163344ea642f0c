// What a meter reports: a create that failed, or that an observed limit would have refused.
#pragma once

#include "host/process.h"
#include "model/event.h"

namespace rdmacg::daemon {

// What the kernel meter saw at the moment of a failure. The daemon may look much later.
struct Witness {
  std::optional<host::LockedMemory> locked_memory;
  Count device_use = 0;  // of the resource, by all processes
};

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
  std::string cgroup;
  model::JobName job;
  std::string device;
  std::optional<Count> table_size;  // of the resource, on that device
  Resource resource = Resource::other;
  Count amount = 0;
  Count bytes = 0;  // that it would have pinned

  std::optional<model::Breach> breach;  // our limit, or for `failed` an rdma.max that was full
  int error = 0;                        // for `failed`
  Count streak = 0;                     // for `terminated`: refusals in a row

  Count occurrences = 1;
  std::chrono::microseconds age{};  // of the last
  std::optional<Witness> witness;
};

// How much of a resource one context or process holds.
struct Holding {
  Count count = 0;
  model::Holder::Identity holder;  // its cgroup is the job's, where it is in one
  pid_t opener = 0;                // whom the kernel's resource tracker names
};

}  // namespace rdmacg::daemon
