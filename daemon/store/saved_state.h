// What a restarted daemon cannot find out again. Each record is written by the part that owns it.
#pragma once

#include <map>
#include <set>

#include "base/clock.h"
#include "daemon/ledger/peaks.h"
#include "host/devices.h"
#include "model/labels.h"
#include "model/timeline.h"
#include "policy/limit.h"

namespace rdmacg::store {

struct SavedDevice {
  std::uint32_t id = 0;
  std::string name;
  host::DeviceIdentity identity;
  std::optional<host::TableSizes> tables;
  std::string model;
};

// Limits from `set`, or from a run's --limit.
struct SavedOverride {
  std::string device;
  policy::LimitSet limits;
  bool opens_reserve = false;
};

struct SavedGroup {
  std::uint64_t id = 0;
  std::uint64_t cgroup_id = 0;
  std::uint64_t parent = 0;
  std::string name;
  bool is_run = false;
  bool gone = false;
  bool root_only = true;
  bool used_directly = false;
  std::string job;
  std::set<uid_t> users;
  std::optional<WallTime> started;
  std::optional<Count> cpus;
  std::vector<SavedOverride> overrides;
  model::JobFacts facts;
  std::optional<Count> first_cpus;
  std::optional<WallTime> ended;
};

// For the cgroups that a job has yet to get.
struct SavedJob {
  std::string id;
  std::string sluid;
  std::uint64_t turn = 0;  // rises with each change of any job
  model::JobFacts facts;
};

struct SavedBudget {
  std::uint64_t group = 0;
  std::uint32_t device = 0;
  PerResource<ledger::Tally> tallies;
  PerResource<std::optional<Count>> entitlements;
};

struct SavedTimeline {
  std::uint64_t group = 0;
  model::Timeline timeline;
};

// One value that a release up to 0.3.0 has put in an rdma.max. These are only read, to be taken back.
struct WrittenLimit {
  std::optional<Count> ours;    // empty if release 0.1.0 wrote it, which did not keep the value
  std::optional<Count> theirs;  // what was there before; empty for "max"

  bool operator==(const WrittenLimit&) const = default;
};

struct SavedBackstop {
  std::uint64_t group = 0;
  std::uint32_t device = 0;
  std::map<Resource, WrittenLimit> written;
};

// What a context held when its opener ended. The page may have gone with the opener.
struct LastCounts {
  std::uint32_t driver_id = 0;
  PerResource<Count> held;
};

struct SavedAccount {
  std::uint64_t id = 0;
  std::uint64_t group = 0;
  std::uint32_t device = 0;
  pid_t pid = 0;
  uid_t uid = 0;
  std::string command;
  std::optional<LastCounts> last_counts;
};

struct SavedState {
  using GroupAndDevice = std::pair<std::uint64_t, std::uint32_t>;

  bool is_from_first_release = false;
  std::map<std::uint32_t, SavedDevice> devices;
  std::map<std::uint64_t, SavedGroup> groups;
  std::map<GroupAndDevice, SavedBudget> budgets;
  std::map<GroupAndDevice, SavedBackstop> backstops;
  std::map<std::uint64_t, SavedAccount> accounts;
  std::map<std::uint64_t, model::Timeline> timelines;  // by group
  std::map<std::string, SavedJob> jobs;

  // From other files.
  std::vector<model::LabelChange> spooled_labels;
  bool is_disabled = false;
};

}  // namespace rdmacg::store
