// The tables that release 0.3.0 pinned, as far as an upgrade reads them.
#pragma once

#include <array>

#include "bpf/tables.h"

namespace rdmacg::loader::v2 {

inline constexpr int kFormat = 2;
inline constexpr std::size_t kKeys = 12;
inline constexpr std::size_t kMaxCounters = 16384;
inline constexpr std::size_t kMaxReports = 4096;

struct Gauge {
  __s64 used, held, peak;
  std::array<__s64, 3> limits;
  __u64 refused, would_refuse;
};

struct Counter {
  __s64 refs;
  __u64 cgroup;
  __u32 device, parent, paid_by, is_limited, root_only, is_used;
  __u64 may_use_reserve;
  __s64 accounts;
  __u64 opened, first_opened;
  __u32 first_uid, last_uid;
  std::array<__u64, kKeys> created, held_at_end;
  std::array<__u64, 8> review_and_workload;
  std::array<Gauge, kKeys> of;
  std::array<char, 256> name;
};

struct Report {
  __u64 word, time;
  __u32 kind, key, error, leaf, counter, account, pid, uid;
  __s64 limit, held, amount, bytes, pinned;
  bpf::ProcessLimit memlock, descriptors;
  std::array<char, 16> command;
  Attempt attempt;
};

// Its beginning.
struct Shared {
  __u32 generation, trial_generation;
  bpf::Process trial;
  __u32 trial_counter, is_unloaded;
  std::array<__u64, 5> facts;
  bpf::Process daemon;
  std::array<char, 128> owner;
  __u64 root_cgroup;
  __u32 hierarchy;
};

static_assert(sizeof(Counter) == 1360 && sizeof(Report) == 288);

}  // namespace rdmacg::loader::v2
