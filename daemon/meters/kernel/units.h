// Counts, limits, device numbers, names and times, as the kernel programs write them.
#pragma once

#include <sys/sysmacros.h>

#include <csignal>
#include <ctime>

#include "base/text.h"
#include "bpf/tables.h"
#include "daemon/groups/group_rules.h"

namespace rdmacg::daemon {

inline constexpr unsigned kMinorBits = 20;

inline std::uint64_t kernel_device(const host::DeviceIdentity& identity) {
  return identity.inode << 32 | major(identity.number) << kMinorBits | minor(identity.number);
}
inline dev_t number_of(std::uint64_t device) {
  return makedev(static_cast<std::uint32_t>(device) >> kMinorBits, device % (1U << kMinorBits));
}

// A count can be below zero for a moment, after a skipped hook.
inline Count count_of(__s64 value) { return static_cast<Count>(std::max<__s64>(value, 0)); }

inline PerResource<Count> held_by(const bpf::Account& account) {
  PerResource<Count> held;
  for (const Resource resource : kResources) held[resource] = count_of(account.held[index_of(resource)]);
  return with_sums(held);
}

inline bool is_alive(__u32 pid) { return kill(static_cast<pid_t>(pid), 0) == 0 || errno == EPERM; }

// A process that forked and ended leaves the context to the child that goes on using it.
inline pid_t holder_of(const bpf::Account& account) {
  const bool is_users =
      account.last_user != account.holder && (is_alive(account.last_user) || !is_alive(account.holder));
  return static_cast<pid_t>(is_users ? account.last_user : account.holder);
}

inline __s64 kernel_limit(std::optional<Count> limit) {
  return static_cast<__s64>(std::min(limit.value_or(kMaxCount), kMaxCount));
}

inline std::optional<Count> limit_from(__s64 limit) {
  return limit == bpf::kNoLimit ? std::nullopt : std::optional(count_of(limit));
}

// 0 is never.
inline __u32 kernel_streak(std::optional<Count> refusals) {
  return static_cast<__u32>(std::min<Count>(refusals.value_or(0), INT32_MAX));
}

// Of a time on CLOCK_BOOTTIME.
inline std::chrono::microseconds age_of(__u64 nanoseconds) {
  using namespace std::chrono;
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  const auto then = static_cast<std::int64_t>(nanoseconds);
  return duration_cast<microseconds>(seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec - then));
}

}  // namespace rdmacg::daemon
