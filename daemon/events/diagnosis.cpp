#include "daemon/events/diagnosis.h"

#include <algorithm>

#include "base/text.h"
#include "policy/limit.h"

namespace rdmacg::daemon {
namespace {

using model::Cause;
using model::Event;

// Keeps the end of a path that would crowd the figures out of the shim's line, however it is escaped.
std::string shortened(std::string_view path) {
  constexpr std::size_t kRoom = 768;
  if (printable(path).size() <= kRoom) return std::string(path);
  return "..." + from_bytes(path.substr(path.size() - kRoom / 4));
}

Event event_of(const Failure& failure) {
  Event event{.cgroup = failure.cgroup,
              .job = failure.job,
              .pid = failure.pid,
              .uid = failure.uid,
              .command = failure.command,
              .device = failure.device->name,
              .resource = failure.resource,
              .amount = failure.amount};
  if (failure.kind == Failure::Kind::failed) event.error = failure.error;
  return event;
}

std::string failed_text(const Failure& failure, Verb verb, std::string_view reason) {
  const std::string& device = failure.device->name;
  if (verb == Verb::hold_device) return fmt::format("lost its context on {}: {}", device, reason);
  if (verb == Verb::transfer) return fmt::format("lost a connection on {}: {}", device, reason);
  if (verb == Verb::open_node) {
    return fmt::format("failed to open /dev/infiniband/{}{}: {}", node_of(failure),
                       failure.device->listed ? " of " + device : "", reason);
  }
  if (is_of_connection(verb)) return fmt::format("failed in {}: {}", causes::name_of(verb), reason);
  const std::string what = verb == Verb::modify_qp             ? "connect or modify a qp"
                           : verb == Verb::create_comp_channel ? "create a completion channel"
                           : verb == Verb::open_event_file     ? "create an event file"
                                                               : fmt::format("create {}", key_of(failure.resource));
  return fmt::format("failed to {} on {}: {}", what, device, reason);
}

// An interface can have a link-local GID with no such address, and names of interfaces repeat between namespaces.
std::optional<host::Port> port_as_seen(const Evidence& evidence) {
  std::optional<host::Port> port = evidence.port;
  if (!port || !port->is_ethernet || !evidence.network) return port;
  const std::set<host::Gid>& known = evidence.network->addresses;
  std::set<std::string> interfaces;
  for (const auto& [index, each] : port->addresses) {
    if (known.contains(each.gid)) interfaces.insert(each.interface);
  }
  for (auto& [index, each] : port->addresses) {
    const bool is_known =
        known.contains(each.gid) || (host::is_link_local(each.gid) && interfaces.contains(each.interface));
    each.is_foreign = is_known == evidence.network->are_the_hosts;
  }
  return port;
}

void add_transport(const Failure& failure, Event& event) {
  const causes::Transport& transport = failure.transport;
  event.error.reset();
  event.request = {transport.rises.begin(), transport.rises.end()};
  event.request["port"] = Count{transport.port};
  if (transport.qp) event.request["qp_num"] = *transport.qp;
  event.peers = transport.peers;
  event.port_changes = transport.changes;
  if (!transport.qp && !transport.has_gone_down) event.holders = largest_holders(failure.others);
}

causes::Facts facts_of(const Failure& failure, const Evidence& evidence, Resource table) {
  const Snapshot snapshot = failure.snapshot.value_or(Snapshot());
  causes::Facts facts{.error = failure.error,
                      .bytes = failure.bytes,
                      .request = {failure.attempt.arguments, failure.resource},
                      .part = failure.attempt.part,
                      .device = failure.device->traits.value_or(host::DeviceTraits()),
                      .is_device_gone = !failure.device->listed && failure.device->identity.number != 0,
                      .port = port_as_seen(evidence),
                      .locked_memory = snapshot.locked_memory,
                      .descriptors = snapshot.descriptors,
                      .lacks_doorbell = evidence.lacks_doorbell,
                      .table = evidence.device.tables[table],
                      .registered = evidence.device.tables[Resource::mr_mem],
                      .uid = failure.uid,
                      .has_own_network = evidence.network.has_value(),
                      .node = evidence.node,
                      .transport = failure.transport};
  // The process may have ended since, and freed what it held.
  if (table == host::table_of(facts.device.driver, failure.resource))
    facts.table.used = std::max(facts.table.used, snapshot.device_use + facts.table.kernel);
  for (const std::string& line : evidence.kernel_log) facts.request.take_status_from(line, failure.error);
  return facts;
}

std::string bare_reason(const causes::Facts& facts) {
  const auto peer = is_of_connection(facts.request.verb()) ? facts.request.peer() : std::nullopt;
  return std::strerror(facts.error) + (peer ? ", towards " + host::gid_text(*peer) : "");
}

model::Breach breach_of(const host::ProcessLimit& limit) {
  return {.limit = limit.soft, .held = limit.used, .hard_limit = limit.hard};
}

}  // namespace

Cause cause_of_breach(const Failure& failure) {
  switch (failure.kind) {
    case Failure::Kind::refused:
      return Cause::limit;
    case Failure::Kind::terminated:
      return Cause::terminated;
    case Failure::Kind::observed:
      return Cause::observed;
    case Failure::Kind::over_quota:
      return Cause::meter_quota;
    case Failure::Kind::shut_out:
      return Cause::shut_out;
    case Failure::Kind::failed:
      break;
  }
  return Cause::kernel_limit;
}

std::string breach_message(const Failure& failure) {
  const model::Breach& breach = failure.breach.value();
  const std::string cgroup = shortened(breach.cgroup.value_or(""));
  const char* key = key_of(failure.resource);
  if (breach.key) {
    return fmt::format("the kernel refused {} on {}: {} holds {} of the {} {} in its rdma.max", key,
                       failure.device->name, cgroup, breach.held, breach.limit, key_of(*breach.key));
  }
  if (failure.kind == Failure::Kind::over_quota) {
    return fmt::format("refused {} on {}: {} has taken its share of the kernel meter's tables, {} entries", key,
                       failure.device->name, cgroup, breach.limit);
  }
  if (failure.kind == Failure::Kind::shut_out) {
    return fmt::format("refused a command on {}: a process in {} rewrote one to pass a limit", failure.device->name,
                       cgroup);
  }
  std::string refusal = fmt::format("{} {} on {}: {} holds {} of {}",
                                    failure.kind == Failure::Kind::observed ? "would refuse" : "refused", key,
                                    failure.device->name, cgroup, policy::format_amount(failure.resource, breach.held),
                                    policy::format_amount(failure.resource, breach.limit));
  if (breach.origin && breach.origin->kind == model::LimitOrigin::Kind::reserve) {
    refusal = fmt::format("refused {} on {}: all processes hold {} of {}, and the rest is reserved", key,
                          failure.device->name, policy::format_amount(failure.resource, breach.held),
                          policy::format_amount(failure.resource, breach.limit));
  }
  if (breach.guarantee) {
    refusal =
        fmt::format("{} {} on {}: it {}, and the common pool of {} is used up",
                    failure.kind == Failure::Kind::observed ? "would refuse" : "refused", key, failure.device->name,
                    *breach.guarantee == 0
                        ? "has no guarantee"
                        : "has filled its guarantee of " + policy::format_amount(failure.resource, *breach.guarantee),
                    policy::format_amount(failure.resource, breach.limit));
  }
  if (failure.kind != Failure::Kind::terminated) return refusal;
  return fmt::format("ending the process after {} refusals in a row (terminate_after): {}", failure.streak, refusal);
}

Event event_of_breach(const Failure& failure, const std::vector<Holding>& holdings) {
  Event event = event_of(failure);
  event.cause = cause_of_breach(failure);
  event.message = breach_message(failure);
  event.breach = failure.breach;
  if (event.cause != Cause::kernel_limit) event.holders = largest_holders(holdings);
  return event;
}

Diagnosis diagnose(const Failure& failure, const Evidence& evidence) {
  const std::string driver = failure.device->driver();
  const Resource own_table = host::table_of(driver, failure.resource);
  const Resource table =
      causes::Request(failure.attempt.arguments, failure.resource).exhausted_table().value_or(own_table);
  const causes::Facts facts = facts_of(failure, evidence, table);
  const std::optional<causes::Verdict> verdict = causes::find_cause(facts);
  const Verb verb = facts.request.verb();

  Event event = event_of(failure);
  event.cause = verdict ? verdict->finding->cause : Cause::error;
  event.finding = verdict ? verdict->finding->name : "";
  event.message = failed_text(failure, verb, verdict ? verdict->reason : bare_reason(facts));
  event.verb = causes::name_of(verb);
  event.request = facts.request.for_event();
  event.driver = driver;
  event.kernel_log = evidence.kernel_log;
  if (event.cause == Cause::memlock) {
    event.breach = breach_of(facts.locked_memory);
    event.amount = failure.bytes;
  } else if (failure.error == EMFILE && facts.descriptors.soft != kMaxCount) {
    event.breach = breach_of({facts.descriptors.soft, facts.descriptors.hard, facts.descriptors.soft});
  }
  if (event.breach) event.place = evidence.place;
  if (verb == Verb::transfer) add_transport(failure, event);

  const bool is_open_question = event.cause == Cause::error || event.cause == Cause::device_full ||
                                event.cause == Cause::device_refused || event.cause == Cause::firmware ||
                                event.cause == Cause::device_fault;
  if (is_open_question && causes::may_mean_exhaustion(verb, failure.error, driver)) {
    event.table = {table, facts.table};
    event.holders = evidence.device.holders[table];
  }
  if (event.cause == Cause::device_full) {
    event.breach = model::Breach{facts.table.capacity.value_or(facts.table.used), facts.table.used};
  }
  const causes::Proof proof = verdict ? causes::proof_of_size(*verdict, facts) : causes::Proof::none;
  return {std::move(event), failure.is_hearsay ? std::min(proof, causes::Proof::firmware_on_any_size) : proof};
}

}  // namespace rdmacg::daemon
