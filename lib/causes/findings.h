// Why a command or a connection failed: one table, by verb, errno and driver. The daemon picks the row, and
// `rdmactl why` prints its words.
#pragma once

#include "causes/request.h"
#include "host/devices.h"
#include "host/process.h"

namespace rdmacg::causes {

// What a port showed when a connection failed.
struct Transport {
  unsigned port = 0;
  bool has_gone_down = false;
  std::map<std::string, Count> rises;  // of its error counters
  std::optional<Count> qp;             // the one that has failed, if the kernel can tell
  std::vector<std::string> peers;      // its peer; or else the job's, and "others" if there are more
  std::vector<model::PortChange> changes;
};

// Whether a work request has failed for good. The other counters rise on a healthy fabric too.
bool has_failed_work(const std::map<std::string, Count>& rises);

// What is known of a failure, and of the node just after it.
struct Facts {
  int error = 0;
  Count bytes = 0;  // that it would have pinned
  Request request;
  RangePart part{};
  host::DeviceTraits device;  // a size of 0 is unknown
  bool is_device_gone = false;
  std::optional<host::Port> port;  // the one that the request names
  host::ProcessLimit locked_memory;
  host::ProcessLimit descriptors;
  bool lacks_doorbell = false;  // the process has just been refused a UAR
  model::TableUse table;        // in which it would have taken an entry
  model::TableUse registered;   // of mr_mem
  uid_t uid = 0;
  bool has_own_network = false;          // it is not in the node's first network namespace
  std::optional<host::NodeAccess> node;  // the one that it could not open
  Transport transport;
};

// What a failure says of its job.
enum class Role {
  cause,
  victim,          // another node's failure brings it about too
  trial,           // middleware provokes it on purpose, and goes on
  one_of_several,  // middleware tries in this way, and goes on with what works
};

struct Finding {
  const char* name;  // stored in events, so it never changes
  model::Cause cause;
  // Each of these three is empty for "any".
  std::vector<Verb> verbs;
  std::vector<int> errors;
  std::string_view driver;
  // The reason, with its figures. Empty if the row does not apply.
  std::optional<std::string> (*reason)(const Facts&);
  const char* explanation;
  std::vector<const char*> advice;  // {} stands for the device
  Role role = Role::cause;
};

// The most certain comes first.
const std::vector<Finding>& findings();

// Null for a name from a later release.
const Finding* finding_named(std::string_view name);

Role role_of(const model::Event& event);
// Middleware provokes such failures on purpose, and goes on.
bool is_trial(const model::Event& event);
// That, or nothing failed.
bool is_harmless(const model::Event& event);

struct Verdict {
  const Finding* finding;
  std::string reason;
};

// Empty if the cause is unknown.
std::optional<Verdict> find_cause(const Facts& facts);

// How surely a failure shows that the use in its Facts is the table's real size.
enum class Proof {
  none,
  errno_alone,
  // The firmware has said that it has run out. It says the same of one object that is too large.
  firmware_on_any_size,
  firmware_on_small,
};
Proof proof_of_size(const Verdict& verdict, const Facts& facts);

// Whether a driver says that a table has run out with this errno. They disagree.
bool may_mean_exhaustion(Verb verb, int error, std::string_view driver);

}  // namespace rdmacg::causes
