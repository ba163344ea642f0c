#include "daemon/meters/shim/requests.h"

#include <algorithm>

#include "base/text.h"
#include "daemon/meters/pools.h"

namespace rdmacg::daemon {
namespace {

Failure failure_of(Failure::Kind kind, const Account& account, const Peer& peer, const Request& request,
                   Resource resource) {
  return {.kind = kind,
          .pid = peer.pid,
          .uid = peer.uid,
          .command = account.opener.command,
          .group = account.group.id,
          .workload = account.group.workload().id,
          .cgroup = account.group.path,
          .job = account.group.job_name(),
          .device = &account.device,
          .resource = resource,
          .amount = std::min(request.amounts[resource], kMaxCount),
          .bytes = std::min(request.amounts[Resource::mr_mem], kMaxCount)};
}

// `user` has just used `its_account`, whose opener may be a parent that is ending.
Holding holding_of(const Account& account, Resource resource, pid_t user, const Account& its_account) {
  const pid_t pid = account.opener.pid == its_account.opener.pid ? user : account.pid();
  return {account.held(resource), holder_in(account.group, account.opener.uid, pid, account.opener.command)};
}

std::string line_for(const Failure& failure) { return breach_message(failure) + " (see: rdmactl why)"; }

// Drivers give EAGAIN too, and programs rightly retry that. So it is changed only where there is no doubt.
Reply reply_to_rdma_max(const Failure& failure) {
  Reply reply = make_reply(Verdict::ok, line_for(failure), failure.resource);
  if (const auto& limit = failure.breach; limit && limit->held >= limit->limit) reply.value = kRefusedByRdmaMax;
  return reply;
}

}  // namespace

Reply make_reply(Verdict verdict, std::string_view line, Resource resource) {
  Reply reply{.verdict = verdict, .resource = static_cast<std::uint32_t>(resource)};
  printable(line).copy(reply.line.data(), reply.line.size() - 1);
  return reply;
}

Requests::Requests(const MeterParts& parts, Budgets& budgets, Accounts& accounts, const Meter& meter)
    : meter_(meter),
      hierarchy_(parts.hierarchy),
      devices_(parts.devices),
      tree_(parts.tree),
      budgets_(budgets),
      accounts_(accounts),
      controller_(parts.controller),
      recorder_(parts.recorder) {}

void Requests::report(Failure failure, const Account& account, const ledger::Overrun* overrun) {
  if (recorder_.record_repeat(failure)) return;
  std::vector<Holding> holdings;
  if (overrun != nullptr) {
    if (const Group& limited = *tree_.by_id(overrun->budget->group()); !limited.job.empty() && failure.breach)
      add_may_request(*failure.breach, tree_.rules_of(limited), account.device, failure.resource);
    // A process's contexts mostly come one after another, and are then one holding.
    const Account* last = nullptr;
    for (const ledger::Lease* lease : overrun->budget->loaded_leases(failure.resource)) {
      const Account& each = *accounts_.by_id(lease->account());
      if (last != nullptr && &last->group == &each.group && last->opener.pid == each.opener.pid) {
        holdings.back().count += each.held(failure.resource);
      } else {
        holdings.push_back(holding_of(each, failure.resource, failure.pid, account));
      }
      last = &each;
    }
    if (overrun->part) holdings = Pools(meter_, tree_, account.device).in_pool(std::move(holdings), failure.resource);
  }
  recorder_.record(std::move(failure), holdings);
}

std::optional<ledger::Overrun> Requests::ask(Account& account, const Peer& peer, const Request& request) {
  const ledger::Decision decision = account.lease.ask(request.tickets);
  for (const ledger::Overrun& overrun : decision.observed) {
    account.lease.budget().count_would_refuse(overrun.resource);
    budgets_.save_path(account.group, account.device);
    Failure failure = failure_of(Failure::Kind::observed, account, peer, request, overrun.resource);
    failure.breach = budgets_.breach_of(overrun, account.device, true);
    report(std::move(failure), account, &overrun);
  }
  return decision.refusal;
}

Reply Requests::refuse(Account& account, const Peer& peer, const Request& request, const ledger::Overrun& overrun) {
  const Resource resource = overrun.resource;
  account.lease.budget().count_refusal(resource);
  budgets_.save_path(account.group, account.device);

  // The last refusal is counted in the termination's event, so that the counts of events still add up.
  const std::optional<Count> terminate_after = budgets_.terminate_after(account.group, account.device);
  const bool ends = terminate_after && request.streak >= *terminate_after - 1;
  Failure failure =
      failure_of(ends ? Failure::Kind::terminated : Failure::Kind::refused, account, peer, request, resource);
  failure.breach = budgets_.breach_of(overrun, account.device, false);
  failure.streak = terminate_after.value_or(0);
  const Reply reply = make_reply(ends ? Verdict::terminate : Verdict::refused, line_for(failure), resource);
  report(std::move(failure), account, &overrun);
  return reply;
}

// The kernel meter has recorded the failure. The shim only needs to know what to print.
Reply Requests::explain_kernels_failure(Account* account, const Peer& peer, const Request& request) {
  const Failure* found = kernel_->latest_failure(peer.pid, request.amounts, request.error);
  if (found == nullptr || !found->breach) return make_reply(Verdict::ok);
  if (found->kind == Failure::Kind::failed) return reply_to_rdma_max(*found);
  const Resource resource = found->resource;
  for (const Group* run = account == nullptr ? nullptr : &account->group; run != nullptr && run->is_run();
       run = run->parent) {
    ++budgets_.budget(*run, account->device).tally(resource).refused;
  }
  return make_reply(Verdict::ok, line_for(*found), resource);
}

Reply Requests::failed(Account* account, const Peer& peer, const Request& request, std::string_view attempt) {
  if (kernel_ != nullptr) return explain_kernels_failure(account, peer, request);
  if (account == nullptr) return make_reply(Verdict::unknown);
  // Re-registering may charge nothing at all. The last kind wins, since a uar also counts in other.
  Resource resource = request.amounts[Resource::hca_handle] != 0 ? Resource::hca_handle : Resource::mr;
  for (const Resource each : kResources) {
    if (is_kind(each) && request.amounts[each] != 0) resource = each;
  }
  Failure failure = failure_of(Failure::Kind::failed, *account, peer, request, resource);
  failure.error = request.error;
  failure.is_hearsay = true;
  attempt.copy(reinterpret_cast<char*>(&failure.attempt), sizeof failure.attempt);
  // A shim reports none of these, and they would have the daemon look at a file of the client's choice.
  if (is_outside_uverbs(verb_of(failure))) return make_reply(Verdict::unknown);
  if (may_be_rdma_max(failure))
    failure.breach = controller_.limit_met_by(peer.pid, account->device, controller_key(resource));

  // Middleware probes devices with creates that fail, so only a refusal is worth a line.
  if (!failure.breach) {
    recorder_.find_cause(std::move(failure), account->group);
    return make_reply(Verdict::ok, "", resource);
  }
  account->lease.budget().count_refusal(controller_key(resource));
  budgets_.save_path(account->group, account->device);
  const Reply reply = reply_to_rdma_max(failure);
  report(std::move(failure), *account, nullptr);
  return reply;
}

// The text is a device's name, a NUL and the run chain.
Reply Requests::headroom(const Peer& peer, const Request& request, std::string_view text) {
  const std::string_view name = text.substr(0, text.find('\0'));
  const std::vector<const Device*> listed = devices_.listed();
  const auto device = std::ranges::find(listed, from_bytes(name), &Device::name);
  if (request.resource >= kResourceCount || device == listed.end()) return make_reply(Verdict::unknown);
  const auto process = host::Process::open(peer.pid);
  const auto path = process.and_then([&](const host::Process& caller) { return hierarchy_.path_of(caller); });
  if (!path) return make_reply(Verdict::rejected, path.error());

  const Group& group =
      tree_.enter_runs(tree_.nearest(*path), text.substr(std::min(name.size() + 1, text.size())), peer.uid);
  if (kernel_ != nullptr) kernel_->take_news();
  ledger::Budget& budget = budgets_.budget(group, **device);
  for (const Group* each = &group; each != nullptr; each = each->parent) {
    tree_.recount_cpus(*each);
    budgets_.apply_limits(*each);
  }
  const auto resource = static_cast<Resource>(request.resource);
  std::set<Resource> keys{resource};
  if (resource != Resource::mr_mem) keys.insert(controller_key(resource));
  if (resource == Resource::uar) keys.insert(Resource::other);
  std::optional<Count> room;
  const auto in_kernel = kernel_ != nullptr ? kernel_->rooms(group, **device) : PerResource<std::optional<Count>>();
  for (const Resource key : keys) room = tighter(room, tighter(budget.headroom(key), in_kernel[key]));
  const auto rdma_max = resource == Resource::mr_mem
                            ? std::nullopt
                            : controller_.tightest_limit(*process, **device, controller_key(resource));
  if (rdma_max) room = tighter(room, ledger::room(rdma_max->limit, rdma_max->held));
  return {.value = room.value_or(kUnlimited)};
}

}  // namespace rdmacg::daemon
