// A meter counts RDMA objects by group and device, and enforces limits on them.
//
// The daemon pushes limits to it ahead of need and reads counts when asked, so a meter may decide
// creates with no daemon on their path. It reports what it refuses, and what fails, to the Recorder.
#pragma once

#include "daemon/devices/device_list.h"
#include "daemon/groups/reports.h"
#include "daemon/io/event_loop.h"
#include "model/node_report.h"

namespace rdmacg::daemon {

// One open device context. Its pointers are valid until the loop's next turn.
struct ContextUse {
  const Group* group;
  const Device* device;
  pid_t holder;  // a process that has it now
  pid_t opener;
  uid_t uid;
  std::string command;
  PerResource<Count> held;
  bool may_use_devx;  // the kernel's resource tracker does not list such objects
};

class Meter {
 public:
  Meter() = default;
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  virtual ~Meter() = default;

  // What it can do. That can change from one turn of the loop to the next.
  [[nodiscard]] virtual model::MeterTraits traits() const = 0;

  // The group is new, or its limits may have changed. They bind when this returns.
  virtual void apply_limits(const Group& group) = 0;
  // Before a new policy is applied to any group, each is held to the tighter of its old and new limits. So a limit
  // that moves from one group to another never lapses between the two.
  virtual void tighten_limits(const Group& group) = 0;
  // The group has gone, and holds nothing.
  virtual void forget(const Group& group) = 0;

  // Tells the tree of the contexts that have been opened without a word to the daemon. It is quick if there are none.
  virtual void take_news() {}
  // False while it has yet to read what an earlier meter counted. No record may be written until then.
  [[nodiscard]] virtual bool has_all_counts() const { return true; }
  // False while it has yet to read what the ports showed as the group's last process ended.
  [[nodiscard]] virtual bool has_seen_end_of(const Group& /*group*/) const { return true; }
  // Calls back once its counts include everything that happened before this call, or after two seconds.
  virtual void catch_up(Source::Callback done) = 0;
  // Brings counts() up to date, here and below.
  virtual void sample(const Group& top) = 0;
  // Empty if it has counted nothing for the group on that device.
  [[nodiscard]] virtual std::optional<Counts> counts(const Group& group, const Device& device) const = 0;
  // What a workload has been granted of each table that has a guarantee.
  [[nodiscard]] virtual PerResource<Count> parts(const Group& group, const Device& device) const = 0;
  // Of a job, a container, or a cgroup that is in neither.
  [[nodiscard]] virtual model::Connections connections(const Group& /*group*/) const { return {}; }
  // The open contexts, here and below.
  [[nodiscard]] virtual std::vector<ContextUse> contexts(const Group& top) const = 0;

  // What it knows that it is not counting or not enforcing. A quick audit avoids a look at every process.
  virtual void audit(bool quick, std::function<void(model::AuditReport)> done) = 0;
  // Adds its own figures and troubles.
  virtual void describe(model::Description& description) const = 0;
};

}  // namespace rdmacg::daemon
