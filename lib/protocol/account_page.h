// The memory that a job and the daemon share for one device context, and the shim's half of the
// lease protocol (docs/architecture.md). The daemon's half is in daemon/ledger/lease.cpp.
#pragma once

#include <atomic>

#include "protocol/resource.h"

namespace rdmacg {

inline constexpr Count kUnlimited = std::numeric_limits<Count>::max();

struct Counter {
  std::atomic<Count> used;       // objects and creates in flight
  std::atomic<Count> held;       // objects
  std::atomic<Count> high;       // the most ever held
  std::atomic<Count> allowance;  // by the daemon; or by the shim, to leave everything to the kernel meter

  // The shim adds and then reads `allowance`; a recall zeroes `allowance` and then reads `used`.
  // All four steps are sequentially consistent, so at least one side sees the other.
  [[nodiscard]] Count claim(Count amount) { return used.fetch_add(amount) + amount; }
  [[nodiscard]] bool covers(Count ticket) const { return ticket <= allowance.load(); }

  void abandon(Count amount) { used.fetch_sub(amount); }

  void commit(Count amount) {
    const Count now = held.fetch_add(amount, std::memory_order_relaxed) + amount;
    Count before = high.load(std::memory_order_relaxed);
    while (now > before && !high.compare_exchange_weak(before, now, std::memory_order_relaxed)) {
    }
  }

  // `held` falls first, so that it never appears to exceed a grant that was trimmed to `used`.
  void release(Count amount) {
    held.fetch_sub(amount, std::memory_order_relaxed);
    abandon(amount);
  }
};

// What the ledger sees of a page.
struct Counters {
  PerResource<Counter, kResourceSlots> of;
  std::atomic<std::uint32_t> observed_only;  // by the daemon: resources whose lease must never refuse
  std::atomic<std::uint32_t> overdrawn;      // by the shim: it went past a lease with no daemon to ask
};

// The objects that have been made, each under its own kind alone, and the bytes.
using Creations = PerResource<std::atomic<Count>, kResourceSlots>;

// A uverbs command that is in none of the shim's tables, packed so that zero means none.
struct CommandId {
  std::uint16_t driver;
  std::uint16_t object;
  std::uint16_t method;
  std::uint16_t by_write;  // `method` is then a write command, plus 0x100 if it is extended

  static constexpr std::uint16_t kExtended = 0x100;
};

inline constexpr std::uint64_t kPageMagic = 0x3176'6763'616d'6472;  // "rdmacgv1"
inline constexpr std::size_t kPageBytes = 4096;
// Only the shim reads the table. It starts within the page, so a context with few handles needs no second one.
inline constexpr std::size_t kHandleTableOffset = 3072;
inline constexpr std::size_t kMaxRunChain = 1024;
inline constexpr const char* kPageName = "rdmacg";

// The start of a sealed memfd, whose inode number names the account. The shim's handle table follows.
// A job can write anything here, so the daemon takes none of it on trust.
struct AccountPage {
  Counters counters;
  std::atomic<std::uint64_t> magic;  // written last
  std::uint64_t secret;              // proves that a request comes from a holder of the page
  std::int32_t context_fd;
  std::uint32_t tagged;  // the context carries a lock on the byte at the account's number
  std::atomic<std::uint32_t> ended;
  std::atomic<std::uint32_t> told;  // resources whose refusal has been printed
  std::atomic<Count> untracked;     // objects that found no room in the handle table
  std::array<std::atomic<std::uint64_t>, 8> unknown_commands;
  std::array<char, kMaxRunChain> run_chain;  // RDMACG_RUN, as the opener saw it
  std::array<char, 108> runtime_dir;         // names the daemon, where several run
  std::uint32_t driver_id;                   // the kernel wants it in every command
  std::uint64_t device;                      // its dev_t, for a context whose descriptor is closed
  Creations created;
};

static_assert(std::atomic<Count>::is_always_lock_free);
static_assert(sizeof(AccountPage) <= kHandleTableOffset && kHandleTableOffset <= kPageBytes);
// Jobs outlive upgrades: fields may be added at the end, and none may move.
static_assert(offsetof(AccountPage, magic) == 520 && offsetof(AccountPage, run_chain) == 624);

}  // namespace rdmacg
