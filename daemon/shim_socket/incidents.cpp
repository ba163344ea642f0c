#include "daemon/shim_socket/incidents.h"

#include "base/text.h"
#include "daemon/history/records.h"
#include "daemon/shim_socket/holders.h"
#include "daemon/shim_socket/reply.h"
#include "host/kernel_objects.h"
#include "host/rdma_controller.h"

namespace rdmacg::daemon {
namespace {

// A provider pins a queue's buffers itself, and we do not see how large they are.
constexpr Count kQueueBytes = 256 << 10;

// The kernel and firmware keep some entries for themselves.
bool is_full(Count in_use, Count table) { return in_use >= table - table / 50; }

// Drivers disagree on what a full table is called.
bool may_mean_full(int error) {
  return error == ENOMEM || error == EINVAL || error == EAGAIN || error == ENOSPC || error == EBUSY;
}

Group& group_of(Account& account, const ledger::Breach& breach) {
  Group* group = &account.group;
  while (&group->budgets.at(account.opener.device) != breach.budget) group = group->parent;
  return *group;
}

std::string refusal_text(std::string_view verb, const std::string& device, const Group& group,
                         const ledger::Breach& breach) {
  return fmt::format("{} {} on {}: {} holds {} of {}", verb, key_of(breach.resource), device, shortened(group.path),
                     breach.held, breach.limit);
}

std::string termination_text(const std::string& device, const Group& group, const ledger::Breach& breach,
                             Count streak) {
  return fmt::format("ending the process after {} refusals in a row (terminate_after): {}", streak,
                     refusal_text("refused", device, group, breach));
}

Json full_table(const std::string& device, Resource resource, Count in_use, Count table, const Holders& holders) {
  return {{"cause", "device_full"},
          {"held", in_use},
          {"limit", table},
          {"holders", holders.largest()},
          {"message", fmt::format("failed to create {} on {}: the device's table is full, with {} of {}",
                                  key_of(resource), device, in_use, table)}};
}

}  // namespace

Incidents::Incidents(Node& node) : node_(node), rdma_hierarchy_(host::find_rdma_hierarchy()) {}

const Json& Incidents::record(const Scene& scene, std::string_view cause, Count detail,
                              const std::function<Json()>& describe) {
  const Account& account = scene.account;
  const EventLog::Key key{scene.peer.uid, scene.peer.pid, account.group.id, account.opener.device, scene.resource,
                          cause,          detail};
  return node_.events.record(key, [&] {
    Json event{
        {"cause", cause},
        {"cgroup", account.group.path},
        {"pid", scene.peer.pid},
        {"uid", scene.peer.uid},
        {"command", host::Process::open(scene.peer.pid).map(&host::Process::command).value_or(account.opener.command)},
        {"device", account.opener.device},
        {"resource", key_of(scene.resource)},
        {"amount", std::min(scene.request.amounts[scene.resource], kMaxCount)}};
    event.update(job_fields(account.group));
    event.update(describe());
    return event;
  });
}

Json Incidents::describe_breach(const Scene& scene, const ledger::Breach& breach, bool observed) {
  const std::string& device = scene.account.opener.device;
  Group& group = group_of(scene.account, breach);
  const policy::Settings settings = node_.rulebook.settings(group, device);
  const policy::Rule* rule = (observed ? settings.observed : settings.enforced)[breach.resource].rule;
  return {{"limit_cgroup", group.path},
          {"limit", breach.limit},
          {"held", breach.held},
          {"rule", rule == nullptr ? Json() : Json(rule->source)},
          {"rule_cgroup", rule == nullptr ? Json() : or_null(rule->cgroup)},
          {"holders", Holders(node_, group, device, breach.resource).largest()},
          {"message", refusal_text(observed ? "would refuse" : "refused", device, group, breach)}};
}

// The least on the way to the root.
std::optional<Count> Incidents::terminate_after(const Account& account) const {
  const policy::Sizes unused{[] { return Count{0}; }, [](Resource) { return std::optional<Count>(); }};
  std::optional<Count> least;
  for (const Group* group = &account.group; group != nullptr; group = group->parent) {
    const auto own =
        policy::resolve(node_.rulebook.rules_of(*group), account.opener.device, unused).terminate_after.value;
    if (own && (!least || own < least)) least = own;
  }
  return least;
}

Reply Incidents::refused(Account& account, const Peer& peer, const Request& request, const ledger::Breach& breach) {
  const Scene scene{account, peer, request, breach.resource};
  const std::string& device = account.opener.device;
  account.lease.budget().count_refusal(breach.resource);
  node_.state.refused(account.group, device, breach.resource, false);

  const Group& group = group_of(account, breach);
  const std::optional<Count> patience = terminate_after(account);
  const bool ends = patience && request.streak >= *patience - 1;
  const std::string text =
      ends ? termination_text(device, group, breach, *patience) : refusal_text("refused", device, group, breach);
  // The last refusal is the one of the termination's event, so that counts still add up.
  record(scene, ends ? "terminated" : "limit", breach.limit, [&] {
    Json details = describe_breach(scene, breach, false);
    details["message"] = text;
    return details;
  });
  return make_reply(ends ? Verdict::terminate : Verdict::refused, text + " (see: rdmactl why)", breach.resource);
}

void Incidents::would_refuse(Account& account, const Peer& peer, const Request& request, const ledger::Breach& breach) {
  const Scene scene{account, peer, request, breach.resource};
  account.lease.budget().count_would_refuse(breach.resource);
  node_.state.refused(account.group, account.opener.device, breach.resource, true);
  record(scene, "observed", breach.limit, [&] { return describe_breach(scene, breach, true); });
}

// The kernel charges the creator's cgroup of this moment, which need not be the account's.
std::optional<Json> Incidents::find_kernel_limit(const Scene& scene, const host::Process& process) const {
  if (scene.request.error != EAGAIN || !rdma_hierarchy_) return std::nullopt;
  const std::string& device = scene.account.opener.device;
  const Resource key = scene.resource == Resource::hca_handle ? Resource::hca_handle : Resource::hca_object;
  std::optional<Json> found;
  Count least_room = kUnlimited;
  for (const host::KernelLimit& each : host::kernel_limits(*rdma_hierarchy_, process, device, key)) {
    const auto& [path, limit, held] = each;
    // Others may have freed some since, but hardly half.
    if (each.room() >= least_room || each.room() > std::max<Count>(limit / 2, 1)) continue;
    least_room = each.room();
    Group* group = node_.hierarchy.mount() == rdma_hierarchy_->mount() ? node_.tree.find(path) : nullptr;
    const policy::Rule* rule = group == nullptr ? nullptr : node_.rulebook.settings(*group, device).backstop[key].rule;
    found = Json{{"cause", "kernel_limit"},
                 {"limit_cgroup", path},
                 {"limit_key", key_of(key)},
                 {"limit", limit},
                 {"held", held},
                 {"rule", rule == nullptr ? Json() : Json(rule->source)},
                 {"message", fmt::format("the kernel refused {} on {}: {} holds {} of the {} {} in its rdma.max",
                                         key_of(scene.resource), device, shortened(path), held, limit, key_of(key))}};
  }
  return found;
}

std::optional<Json> Incidents::find_memlock(const Scene& scene, const host::Process& process) {
  const auto memory = process.locked_memory();
  const int error = scene.request.error;
  if (!memory || (error != ENOMEM && (error != EPERM || memory->limit != 0))) return std::nullopt;
  const bool is_queue =
      scene.resource == Resource::cq || scene.resource == Resource::qp || scene.resource == Resource::srq;
  const Count wanted = std::min(scene.request.amounts[Resource::mr_mem], kMaxCount);
  if (memory->pinned + (is_queue ? kQueueBytes : wanted) <= memory->limit) return std::nullopt;
  return Json{{"cause", "memlock"},
              {"held", memory->pinned},
              {"limit", memory->limit},
              {"amount", wanted},
              {"message",
               fmt::format("failed to create {} on {}: RLIMIT_MEMLOCK is {}, and {} is pinned", key_of(scene.resource),
                           scene.account.opener.device, format_bytes(memory->limit), format_bytes(memory->pinned))}};
}

std::optional<Json> Incidents::find_full_table(const Scene& scene) {
  const std::string& device = scene.account.opener.device;
  const auto table =
      may_mean_full(scene.request.error) ? node_.devices.table_size(device, scene.resource) : std::nullopt;
  if (!table) return std::nullopt;
  const Holders holders(node_, node_.tree.root(), device, scene.resource);
  if (!is_full(holders.total(), *table)) return std::nullopt;
  return full_table(device, scene.resource, holders.total(), *table, holders);
}

// Our own counts leave out processes without the shim.
void Incidents::ask_kernel_about_table(const Scene& scene, std::int64_t event) {
  const std::pair subject{scene.account.opener.device, scene.resource};
  const auto table =
      may_mean_full(scene.request.error) ? node_.devices.table_size(subject.first, subject.second) : std::nullopt;
  if (!table) return;
  std::vector<std::int64_t>& waiting = inquiries_[subject];
  waiting.push_back(event);
  if (waiting.size() > 1) return;
  node_.scout.post(
      [subject, table] {
        const Count in_use = host::count_in_use(subject.first, subject.second);
        return std::pair(in_use, is_full(in_use, *table) ? host::count_by_process(subject.first, subject.second)
                                                         : std::map<pid_t, Count>());
      },
      [this, subject, table](const std::pair<Count, std::map<pid_t, Count>>& census) {
        const std::vector<std::int64_t> events = std::move(inquiries_.extract(subject).mapped());
        if (!is_full(census.first, *table)) return;
        Holders holders(node_, node_.tree.root(), subject.first, subject.second);
        holders.add_unmetered(node_.hierarchy, census.second);
        for (const std::int64_t id : events)
          node_.events.amend(id, full_table(subject.first, subject.second, census.first, *table, holders));
      });
}

Reply Incidents::failed(Account& account, const Peer& peer, const Request& request) {
  // A kind comes before the sums that it also counts in. Re-registering may charge nothing at all.
  const auto* kind = std::ranges::find_if(
      kResources, [&](Resource each) { return each != Resource::mr_mem && request.amounts[each] != 0; });
  const Scene scene{account, peer, request, kind == kResources.end() ? Resource::mr : *kind};
  bool unexplained = false;
  const Json& event = record(scene, "error", static_cast<std::uint8_t>(request.error), [&] {
    const auto process = host::Process::open(peer.pid);
    std::optional<Json> cause = process ? find_kernel_limit(scene, *process) : std::nullopt;
    if (!cause && process) cause = find_memlock(scene, *process);
    if (!cause) cause = find_full_table(scene);
    unexplained = !cause;
    const char* error = std::strerror(request.error);
    Json details{{"errno", request.error},
                 {"error", error},
                 {"message",
                  fmt::format("failed to create {} on {}: {}", key_of(scene.resource), account.opener.device, error)}};
    details.update(cause.value_or(Json::object()));
    return details;
  });
  if (unexplained) ask_kernel_about_table(scene, event.at("id"));
  // Middleware probes devices with creates that fail, so only a refusal is worth a line.
  const bool is_refusal = event.at("cause") == "kernel_limit" && event.at("pid") == peer.pid;
  Reply reply =
      make_reply(Verdict::ok, is_refusal ? text_field(event, "message") + " (see: rdmactl why)" : "", scene.resource);
  reply.value = event.at("cause") == "kernel_limit" ? 1 : 0;
  return reply;
}

}  // namespace rdmacg::daemon
