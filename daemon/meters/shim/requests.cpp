#include "daemon/meters/shim/requests.h"

#include <algorithm>

#include "base/text.h"

namespace rdmacg::daemon {
namespace {

// The one of the kernel controller's two keys that a resource counts in.
Resource kernel_key(Resource resource) { return resource == Resource::hca_handle ? resource : Resource::hca_object; }

Failure failure_of(Failure::Kind kind, const Account& account, const Peer& peer, const Request& request,
                   Resource resource) {
  return {.kind = kind,
          .pid = peer.pid,
          .uid = peer.uid,
          .command = account.opener.command,
          .group = account.group.id,
          .cgroup = account.group.path,
          .job = account.group.job_name(),
          .device = account.device.name,
          .table_size = account.device.table_size(resource),
          .resource = resource,
          .amount = std::min(request.amounts[resource], kMaxCount),
          .bytes = std::min(request.amounts[Resource::mr_mem], kMaxCount)};
}

Holding holding_of(const Account& account, Resource resource) {
  const Group* job = account.group.job_group();
  return {account.held(resource),
          {(job != nullptr ? *job : account.group).path, job != nullptr ? job->job.label() : "", account.opener.uid,
           account.pid(), account.opener.command},
          account.opener.pid};
}

std::string line_for(const Failure& failure) { return breach_message(failure) + " (see: rdmactl why)"; }

}  // namespace

Reply make_reply(Verdict verdict, std::string_view line, Resource resource) {
  Reply reply{.verdict = verdict, .resource = static_cast<std::uint32_t>(resource)};
  printable(line).copy(reply.line.data(), reply.line.size() - 1);
  return reply;
}

Requests::Requests(const host::Hierarchy& hierarchy, const DeviceList& devices, GroupTree& tree, Budgets& budgets,
                   Accounts& accounts, const Backstop& backstop, Recorder& recorder)
    : hierarchy_(hierarchy),
      devices_(devices),
      tree_(tree),
      budgets_(budgets),
      accounts_(accounts),
      backstop_(backstop),
      recorder_(recorder) {}

void Requests::report(Failure failure, const Account& account, const ledger::Overrun* overrun) {
  if (recorder_.record_repeat(failure)) return;
  std::vector<Holding> holdings;
  if (overrun != nullptr) {
    // A process's contexts mostly come one after another, and are then one holding.
    const Account* last = nullptr;
    for (const ledger::Lease* lease : overrun->budget->loaded_leases(failure.resource)) {
      const Account& each = *accounts_.by_id(lease->account());
      if (last != nullptr && &last->group == &each.group && last->opener.pid == each.opener.pid) {
        holdings.back().count += each.held(failure.resource);
      } else {
        holdings.push_back(holding_of(each, failure.resource));
      }
      last = &each;
    }
  } else if (may_be_full_table(failure)) {
    for (const auto& [id, each] : accounts_.all()) {
      if (&each.device == &account.device) holdings.push_back(holding_of(each, failure.resource));
    }
  }
  recorder_.record(std::move(failure), std::move(holdings));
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
  account.lease.budget().count_refusal(overrun.resource);
  budgets_.save_path(account.group, account.device);

  // The last refusal is counted in the termination's event, so that the counts of events still add up.
  const std::optional<Count> terminate_after = budgets_.terminate_after(account.group, account.device);
  const bool ends = terminate_after && request.streak >= *terminate_after - 1;
  Failure failure =
      failure_of(ends ? Failure::Kind::terminated : Failure::Kind::refused, account, peer, request, overrun.resource);
  failure.breach = budgets_.breach_of(overrun, account.device, false);
  failure.streak = terminate_after.value_or(0);
  const Reply reply = make_reply(ends ? Verdict::terminate : Verdict::refused, line_for(failure), overrun.resource);
  report(std::move(failure), account, &overrun);
  return reply;
}

Reply Requests::failed(const Account& account, const Peer& peer, const Request& request) {
  // A kind comes before the sums that it also counts in. Re-registering may charge nothing at all.
  const auto* kind = std::ranges::find_if(
      kResources, [&](Resource each) { return each != Resource::mr_mem && request.amounts[each] != 0; });
  const Resource resource = kind == kResources.end() ? Resource::mr : *kind;
  Failure failure = failure_of(Failure::Kind::failed, account, peer, request, resource);
  failure.error = request.error;

  // Middleware probes devices with creates that fail, so only a refusal is worth a line.
  Reply reply = make_reply(Verdict::ok, "", resource);
  if (const auto process = failure.error == EAGAIN ? host::Process::open(peer.pid) : tl::make_unexpected("")) {
    const auto limit = backstop_.tightest_limit(*process, account.device, kernel_key(resource));
    // Other processes may have freed a few objects since.
    if (limit && limit->held + std::max<Count>(limit->limit / 50, 1) >= limit->limit) {
      failure.breach = limit;
      reply = make_reply(Verdict::ok, line_for(failure), resource);
      // Drivers give EAGAIN too, and programs rightly retry that. So it is changed only where there is no doubt.
      reply.value = limit->held >= limit->limit ? 1 : 0;
    }
  }
  report(std::move(failure), account, nullptr);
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
  ledger::Budget& budget = budgets_.budget(group, **device);
  for (const Group* each = &group; each != nullptr; each = each->parent) {
    tree_.recount_cpus(*each);
    budgets_.apply_limits(*each);
  }
  const auto resource = static_cast<Resource>(request.resource);
  std::optional<Count> room = budget.headroom(resource);
  if (resource != Resource::mr_mem) {
    room = tighter(room, budget.headroom(kernel_key(resource)));
    if (const auto limit = backstop_.tightest_limit(*process, **device, kernel_key(resource))) {
      room = tighter(room, ledger::room(limit->limit, limit->held));
    }
  }
  return {.value = room.value_or(kUnlimited)};
}

}  // namespace rdmacg::daemon
