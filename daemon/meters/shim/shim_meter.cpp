#include "daemon/meters/shim/shim_meter.h"

#include <rdma/ib_user_ioctl_verbs.h>

#include "daemon/io/log.h"
#include "daemon/meters/shim/blind_spots.h"

namespace rdmacg::daemon {
namespace {

Budgets::Part part_beside(const KernelMeter* kernel) {
  using enum Budgets::Part;
  return kernel == nullptr ? everything : kernel->traits().is_enforcing ? runs : limits;
}

}  // namespace

ShimMeter::ShimMeter(const MeterParts& parts, KernelMeter* kernel, store::StateLog& state,
                     const store::SavedState& saved, Worker& worker, Heartbeat& heartbeat)
    : runtime_dir_(parts.runtime_dir),
      hierarchy_(parts.hierarchy),
      devices_(parts.devices),
      tree_(parts.tree),
      worker_(worker),
      poller_(heartbeat),
      budgets_(parts.devices, parts.tree, state, part_beside(kernel)),
      accounts_(parts.hierarchy, parts.devices, parts.tree, budgets_, state, poller_, parts.recorder),
      recovery_(runtime_dir_, parts.devices, budgets_, accounts_, worker, heartbeat),
      requests_(parts, budgets_, accounts_, *this),
      server_(parts.devices, budgets_, accounts_, requests_, recovery_, state, poller_, heartbeat),
      poller_source_(Source::on_io(poller_.fd(), EPOLLIN, [this] { settle(); })) {
  requests_.set_kernel_meter(kernel);
  write_flags();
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

void ShimMeter::write_flags() const {
  const bool denies = tree_.rulebook()->denies_on_loss();
  const bool is_off = tree_.is_disabled();
  const bool kernel_enforces = budgets_.part() == Budgets::Part::runs;
  const bool all = denies && !kernel_enforces;
  const bool runs = denies && kernel_enforces;
  for (const auto& [name, ending, is_set] : {std::tuple{kDenyFlag, "", all && !is_off},
                                             {kDenyFlag, kDisabledEnding, all && is_off},
                                             {kDenyRunsFlag, "", runs && !is_off},
                                             {kDenyRunsFlag, kDisabledEnding, runs && is_off},
                                             {kDisabledFlag, "", is_off},
                                             {kKernelMeterFlag, "", kernel_enforces}}) {
    const std::string flag = fmt::format("{}/{}{}", runtime_dir_, name, ending);
    if (!is_set) {
      unlink(flag.c_str());
    } else if (!Fd(open(flag.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0644))) {
      log(LOG_ERR, system_failure("cannot write {}", flag).value());
    }
  }
}

void ShimMeter::set_kernel_meter(KernelMeter* kernel) {
  const Budgets::Part part = part_beside(kernel);
  if (budgets_.part() == part) return;
  requests_.set_kernel_meter(kernel);
  budgets_.set_part(part);
  write_flags();
  if (part != Budgets::Part::runs) recovery_.scan_soon();  // for the shims that never spoke to us
}

void ShimMeter::keep(const std::vector<LeftCounts>& left) {
  for (const auto& [group, device, counts] : left) {
    ledger::Budget& budget = budgets_.budget(*group, *device);
    for (const Resource resource : kResources) {
      ledger::Tally& tally = budget.tally(resource);
      const model::Usage& usage = counts[resource];
      tally = {std::max(tally.peak, usage.peak), tally.refused + usage.refused, tally.would_refuse + usage.would_refuse,
               tally.created + usage.created.value_or(0), tally.held_at_end + usage.held_at_end.value_or(0)};
    }
  }
  if (!left.empty()) budgets_.save_all();
}

void ShimMeter::restart_totals() {
  const auto restart = [this] {
    for (const auto& [id, account] : accounts_.all()) {
      PerResource<Count> held;
      for (const Resource resource : kResources) held[resource] = account.held(resource);
      held[Resource::other] -= std::min(held[Resource::other], held[Resource::uar]);
      held[Resource::hca_object] = 0;
      for (const Resource resource : kResources) {
        if (resource != Resource::hca_handle) account.page->created[resource] = held[resource];
      }
    }
  };
  recovery_.when_settled(restart);
}

void ShimMeter::listen(Fd socket) {
  server_.listen(std::move(socket));
  // Jobs may have started without us meanwhile.
  if (std::exchange(has_listened_, true)) recovery_.scan_soon();
}

// A new policy always reaches the root.
void ShimMeter::apply_limits(const Group& group) {
  if (group.parent == nullptr) write_flags();
  budgets_.apply_limits(group);
}

void ShimMeter::catch_up(Source::Callback done) {
  settle();
  recovery_.when_settled([this, done = std::move(done)] {
    // Without a close notifier, only the page says that its context has ended.
    for (const auto& [id, account] : accounts_.all()) {
      if (!account.close_notifier && account.page->ended != 0) accounts_.end_soon(id);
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

void ShimMeter::audit(bool quick, std::function<void(model::AuditReport)> done) {
  const auto report = [this, done = std::move(done)](const ProcessScan& scan) {
    worker_.post([suspects = find_suspects(scan, accounts_, devices_), hierarchy = hierarchy_,
                  folder = runtime_dir_] { return confirm_unmetered(suspects, hierarchy, folder); },
                 [this, done](std::vector<model::Unmetered> unmetered) {
                   done({.unmetered = std::move(unmetered), .unknown_commands = find_unknown_commands(accounts_)});
                 });
  };
  if (!quick) return recovery_.when_scanned(report);
  worker_.post([known = known_openers(accounts_, devices_)] { return find_candidates(known); },
               [this, report](const std::optional<std::set<pid_t>>& pids) {
                 pids ? recovery_.scan_only(*pids, report) : recovery_.when_scanned(report);
               });
}

void ShimMeter::describe(model::Description& description) const {
  description.contexts = accounts_.all().size();
  description.shim_requests = server_.request_count();
}

}  // namespace rdmacg::daemon
