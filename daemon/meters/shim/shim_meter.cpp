#include "daemon/meters/shim/shim_meter.h"

#include <rdma/ib_user_ioctl_verbs.h>

#include "daemon/io/log.h"
#include "daemon/meters/shim/blind_spots.h"

namespace rdmacg::daemon {

ShimMeter::ShimMeter(std::string runtime_dir, const host::Hierarchy& hierarchy, DeviceList& devices, GroupTree& tree,
                     const Backstop& backstop, Recorder& recorder, store::StateLog& state,
                     const store::SavedState& saved, Worker& worker, Pulse& pulse)
    : runtime_dir_(std::move(runtime_dir)),
      hierarchy_(hierarchy),
      devices_(devices),
      tree_(tree),
      worker_(worker),
      poller_(pulse),
      budgets_(devices, tree, state),
      accounts_(hierarchy, devices, tree, budgets_, state, poller_, recorder),
      recovery_(runtime_dir_, devices, budgets_, accounts_, worker, pulse),
      requests_(hierarchy, devices, tree, budgets_, accounts_, backstop, recorder),
      server_(devices, budgets_, accounts_, requests_, recovery_, state, poller_, pulse),
      poller_source_(Source::on_io(poller_.fd(), EPOLLIN, [this] { settle(); })) {
  write_deny_flag();
  budgets_.restore(saved);
  recovery_.adopt_running_jobs(saved.accounts);
  budgets_.finish_restoring();
}

ShimMeter::~ShimMeter() {
  accounts_.settle();
  budgets_.save_all();
}

void ShimMeter::settle() {
  accounts_.settle();
  recovery_.look_for_orphans();
}

void ShimMeter::write_deny_flag() const {
  const std::string flag = fmt::format("{}/{}", runtime_dir_, kDenyFlag);
  if (!tree_.rulebook()->denies_on_loss()) {
    unlink(flag.c_str());
  } else if (!Fd(open(flag.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0644))) {
    log(LOG_ERR, system_failure("cannot write {}", flag).value());
  }
}

void ShimMeter::recover_runtime_dir() {
  write_deny_flag();
  recovery_.survey_soon();
}

// A new policy always reaches the root.
void ShimMeter::apply_limits(const Group& group) {
  if (group.parent == nullptr) write_deny_flag();
  budgets_.apply_limits(group);
}

void ShimMeter::catch_up(Source::Callback done) {
  settle();
  recovery_.when_settled([this, done = std::move(done)] {
    // Without a lifeline, only the page says that its context has ended.
    for (const auto& [id, account] : accounts_.all()) {
      if (!account.lifeline && account.page->ended != 0) accounts_.end_soon(id);
    }
    settle();
    done();
  });
}

std::vector<ContextUse> ShimMeter::contexts(const Group& top) const {
  std::vector<ContextUse> contexts;
  contexts.reserve(top.contexts);
  for (const auto& [id, account] : accounts_.all()) {
    if (!account.group.is_within(top)) continue;
    const Opener& opener = account.opener;
    ContextUse& use = contexts.emplace_back(ContextUse{&account.group,
                                                       &account.device,
                                                       account.pid(),
                                                       opener.pid,
                                                       opener.uid,
                                                       opener.command,
                                                       {},
                                                       account.page->driver_id == RDMA_DRIVER_MLX5});
    for (const Resource resource : kResources) use.held[resource] = account.held(resource);
  }
  return contexts;
}

void ShimMeter::audit(std::function<void(model::AuditReport)> done) {
  recovery_.when_surveyed([this, done = std::move(done)](const host::Survey& survey) {
    worker_.post([suspects = find_suspects(survey, accounts_, devices_), hierarchy = hierarchy_,
                  folder = runtime_dir_] { return confirm_unmetered(suspects, hierarchy, folder); },
                 [this, done](std::vector<model::Unmetered> unmetered) {
                   done({.unmetered = std::move(unmetered), .unknown_commands = find_unknown_commands(accounts_)});
                 });
  });
}

void ShimMeter::describe(model::Description& description) const {
  description.contexts = accounts_.all().size();
  description.shim_requests = server_.request_count();
}

}  // namespace rdmacg::daemon
