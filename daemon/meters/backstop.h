// The kernel's rdma controller as a meter. It writes the rules' backstops to rdma.max, and reads rdma.current.
#pragma once

#include "daemon/devices/device_list.h"
#include "daemon/groups/group_tree.h"
#include "daemon/meters/meter.h"

namespace rdmacg::daemon {

// The one of the controller's two keys that a resource counts in.
constexpr Resource controller_key(Resource resource) {
  return resource == Resource::hca_handle ? resource : Resource::hca_object;
}

class Backstop final : public Meter {
 public:
  Backstop(const host::Hierarchy& hierarchy, const DeviceList& devices, GroupTree& tree, store::StateLog& state,
           const store::SavedState& saved);

  // Only ever tightens what others have written, and gives it back when the rule goes.
  void apply_limits(const Group& group) override;
  void tighten_limits(const Group& /*group*/) override {}  // a backstop is never written in one step anyway
  void forget(const Group& group) override;

  void catch_up(Source::Callback done) override { done(); }
  void sample(const Group& /*top*/) override {}
  // The controller knows only the current hca_handle and hca_object, and nothing of single contexts.
  [[nodiscard]] std::optional<Counts> counts(const Group& group, const Device& device) const override;
  [[nodiscard]] std::vector<ContextUse> contexts(const Group& /*top*/) const override { return {}; }

  // Of a cgroup that has gone, only those that we wrote are known.
  [[nodiscard]] host::RdmaLimits rdma_max(const Group& group) const override;

  void audit(bool quick, std::function<void(model::AuditReport)> done) override;
  void describe(model::Description& description) const override;

  // The tightest rdma.max above a process, by whomever it was written, and what is left of it.
  // `key` is hca_handle or hca_object.
  [[nodiscard]] std::optional<model::Breach> tightest_limit(const host::Process& process, const Device& device,
                                                            Resource key) const;
  // The same, if it is full enough to have refused the process a moment ago.
  [[nodiscard]] std::optional<model::Breach> limit_met_by(pid_t pid, const Device& device, Resource key) const;
  // A group's own rdma.max, with nothing held.
  [[nodiscard]] std::optional<model::Breach> limit_of(const Group& group, const Device& device, Resource key) const;

 private:
  [[nodiscard]] model::Breach with_origin(model::Breach breach, const Group* group, const Device& device) const;

  using Written = std::map<Resource, store::WrittenLimit>;

  [[nodiscard]] bool may_write() const;
  [[nodiscard]] bool is_wanted(const Group& group) const;
  [[nodiscard]] Result<> enable_controller_for(const Group& group) const;
  Result<> apply_on(const Group& group, const Device& device, const ResolvedLimits::Set& wanted);
  void record(const Group& group, const Device& device, Written written);
  void note_unsafe_write();

  const host::Hierarchy& hierarchy_;
  const DeviceList& devices_;
  GroupTree& tree_;
  store::StateLog& state_;
  Result<host::Hierarchy> rdma_hierarchy_;
  bool has_controller_;  // in the hierarchy that we follow
  bool is_kernel_safe_;
  bool wrote_unsafely_ = false;  // since the node booted
  std::map<store::SavedState::GroupAndDevice, Written> written_;
  std::map<std::uint64_t, std::string> problems_;  // by group
};

}  // namespace rdmacg::daemon
