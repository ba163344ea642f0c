#include "daemon/events/diagnosis.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "policy/limit.h"

namespace rdmacg::daemon {
namespace {

using model::Cause;
using model::Event;

// A provider pins a queue's buffers itself, and we do not see how large they are.
constexpr Count kQueueBytes = 256 << 10;

// Keeps the end of a path that would crowd the figures out of the shim's line, however it is escaped.
std::string shortened(std::string_view path) {
  constexpr std::size_t kRoom = 768;
  if (printable(path).size() <= kRoom) return std::string(path);
  return "..." + from_bytes(path.substr(path.size() - kRoom / 4));
}

std::string failed_text(const Failure& failure, std::string_view reason) {
  return fmt::format("failed to create {} on {}: {}", key_of(failure.resource), failure.device, reason);
}

// By cgroup and user, largest first, each under the name of its largest process.
std::vector<model::Holder> largest_holders(const std::vector<Holding>& holdings) {
  struct Sum {
    Count count = 0;
    const Holding* largest = nullptr;
  };
  std::map<std::pair<std::string_view, uid_t>, Sum> sums;
  for (const Holding& holding : holdings) {
    if (holding.count == 0) continue;
    Sum& sum = sums[{holding.holder.cgroup, holding.holder.uid}];
    sum.count += holding.count;
    if (sum.largest == nullptr || holding.count > sum.largest->count) sum.largest = &holding;
  }
  std::vector<model::Holder> holders;
  holders.reserve(sums.size());
  for (const auto& [key, sum] : sums) holders.push_back({sum.count, sum.largest->holder});
  std::ranges::stable_sort(holders, std::greater(), &model::Holder::count);
  holders.resize(std::min(holders.size(), model::kListedHolders));
  return holders;
}

// Each suspect fills in the event and returns true if it is the cause.

bool met_limit(const Failure& failure, const Evidence& evidence, Event& event) {
  if (!failure.breach) return false;
  event.cause = cause_of_breach(failure);
  event.message = breach_message(failure);
  event.breach = failure.breach;
  if (event.cause != Cause::kernel_limit) event.holders = largest_holders(evidence.holdings);
  return true;
}

bool met_memlock(const Failure& failure, const Evidence& evidence, Event& event) {
  const auto& memory = evidence.locked_memory;
  if (!memory || (failure.error != ENOMEM && (failure.error != EPERM || memory->limit != 0))) return false;
  const bool is_queue =
      failure.resource == Resource::cq || failure.resource == Resource::qp || failure.resource == Resource::srq;
  if (memory->pinned + (is_queue ? kQueueBytes : failure.bytes) <= memory->limit) return false;
  event.cause = Cause::memlock;
  event.message = failed_text(failure, fmt::format("RLIMIT_MEMLOCK is {}, and {} is pinned",
                                                   format_bytes(memory->limit), format_bytes(memory->pinned)));
  event.breach = model::Breach{memory->limit, memory->pinned};
  event.amount = failure.bytes;
  return true;
}

bool met_full_table(const Failure& failure, const Evidence& evidence, Event& event) {
  if (!may_be_full_table(failure)) return false;
  Count held = 0;
  for (const Holding& holding : evidence.holdings) held += holding.count;
  held = std::max(evidence.table_use.value_or(held), failure.witness ? failure.witness->device_use : 0);
  if (!is_table_full(held, *failure.table_size)) return false;
  event.cause = Cause::device_full;
  event.message =
      failed_text(failure, fmt::format("the device's table is full, with {} of {}", held, *failure.table_size));
  event.breach = model::Breach{*failure.table_size, held};
  event.holders = largest_holders(evidence.holdings);
  return true;
}

// The most certain comes first.
constexpr std::array kSuspects{met_limit, met_memlock, met_full_table};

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
    return fmt::format("the kernel refused {} on {}: {} holds {} of the {} {} in its rdma.max", key, failure.device,
                       cgroup, breach.held, breach.limit, key_of(*breach.key));
  }
  if (failure.kind == Failure::Kind::over_quota) {
    return fmt::format("refused {} on {}: {} has taken its share of the kernel meter's tables, {} entries", key,
                       failure.device, cgroup, breach.limit);
  }
  if (failure.kind == Failure::Kind::shut_out) {
    return fmt::format("refused a command on {}: a process in {} rewrote one to pass a limit", failure.device, cgroup);
  }
  std::string refusal = fmt::format("{} {} on {}: {} holds {} of {}",
                                    failure.kind == Failure::Kind::observed ? "would refuse" : "refused", key,
                                    failure.device, cgroup, policy::format_amount(failure.resource, breach.held),
                                    policy::format_amount(failure.resource, breach.limit));
  if (failure.kind != Failure::Kind::terminated) return refusal;
  return fmt::format("ending the process after {} refusals in a row (terminate_after): {}", failure.streak, refusal);
}

// Drivers disagree on what a full table is called.
bool may_be_full_table(const Failure& failure) {
  const int error = failure.error;
  return failure.table_size &&
         (error == ENOMEM || error == EINVAL || error == EAGAIN || error == ENOSPC || error == EBUSY);
}

// The kernel and firmware keep some entries for themselves.
bool is_table_full(Count in_use, Count table_size) { return in_use >= table_size - table_size / 50; }

Event diagnose(const Failure& failure, const Evidence& evidence) {
  Event event{.cgroup = failure.cgroup,
              .job = failure.job,
              .pid = failure.pid,
              .uid = failure.uid,
              .command = failure.command,
              .device = failure.device,
              .resource = failure.resource,
              .amount = failure.amount};
  if (failure.kind == Failure::Kind::failed) event.error = failure.error;
  // An older rdmactl explains a cause that it does not know by its errno.
  if (failure.kind == Failure::Kind::over_quota || failure.kind == Failure::Kind::shut_out) event.error = ENOMEM;
  if (std::ranges::none_of(kSuspects, [&](const auto& suspect) { return suspect(failure, evidence, event); })) {
    event.cause = Cause::error;
    event.message = failed_text(failure, std::strerror(failure.error));
  }
  return event;
}

}  // namespace rdmacg::daemon
