#include "shim/meter.h"

#include <algorithm>
#include <cerrno>

#include "shim/account_table.h"
#include "shim/command.h"
#include "shim/credit.h"
#include "shim/notice.h"

namespace rdmacg::shim {
namespace {

// What one command takes: an object, which also counts in hca_object, and pinned bytes.
struct Charge {
  Resource kind;
  Count objects;
  Count bytes;

  template <typename Visit>
  void for_each(const Visit& visit) const {
    if (objects != 0) visit(0, kind, objects);
    if (objects != 0 && kind != Resource::hca_handle) visit(1, Resource::hca_object, objects);
    if (bytes != 0) visit(2, Resource::mr_mem, bytes);
  }

  [[nodiscard]] Amounts amounts() const {
    Amounts result;
    for_each([&](std::size_t, Resource resource, Count amount) { result[resource] = amount; });
    return result;
  }
};

using Tickets = std::array<Count, 3>;

void abandon(Counters& counters, Charge charge) {
  charge.for_each([&](std::size_t, Resource resource, Count amount) { counters.of[resource].abandon(amount); });
}

void commit(Counters& counters, Charge charge) {
  charge.for_each([&](std::size_t, Resource resource, Count amount) { counters.of[resource].commit(amount); });
}

void release(Counters& counters, Charge charge) {
  charge.for_each([&](std::size_t, Resource resource, Count amount) { counters.of[resource].release(amount); });
}

void release(Counters& counters, Record record) {
  if (record.live != 0) release(counters, {record.kind(), 1, record.pinned()});
}

int refuse() {
  errno = ENOMEM;
  return -1;
}

// Reading first keeps threads from fighting over the cache line.
void end_streak() {
  if (refusal_streak.load(std::memory_order_relaxed) != 0) refusal_streak.store(0, std::memory_order_relaxed);
}

[[gnu::cold, gnu::noinline]] bool ask(Account& account, Call call, Charge charge, Tickets tickets) {
  Amounts by_resource;
  charge.for_each([&](std::size_t key, Resource resource, Count) { by_resource[resource] = tickets[key]; });
  return obtain_credit(account, call, charge.amounts(), by_resource);
}

[[gnu::cold, gnu::noinline]] void fail(Account& account, Charge charge) {
  abandon(account.counters(), charge);
  report_failure(account, charge.amounts());
}

// Forwards the command under a claim. On success the claim stands, for the caller to commit.
inline int forward_claimed(Account& account, Call call, Charge charge) {
  Counters& counters = account.counters();
  Tickets tickets{};
  bool covered = true;
  charge.for_each([&](std::size_t key, Resource resource, Count amount) {
    tickets[key] = counters.of[resource].claim(amount);
    covered &= counters.of[resource].covers(tickets[key]);
  });
  if (!covered && !ask(account, call, charge, tickets)) [[unlikely]] {
    abandon(account.counters(), charge);
    return refuse();
  }
  const int result = call.forward();
  if (result != 0) [[unlikely]] {
    fail(account, charge);
  }
  return result;
}

Record record_of(Resource kind, Count bytes, bool on_demand) {
  return {1, on_demand, index_of(kind) % kResourceSlots, bytes & (2 * kMaxRangeBytes - 1)};
}

int open_context(Call call) {
  forget_descriptor(call.fd);
  Account* account = open_account(call.fd, call.header->driver_id);
  if (account == nullptr) return allow_without_account() ? call.forward() : refuse();

  const Charge charge{Resource::hca_handle, 1, 0};
  const int result = forward_claimed(*account, call, charge);
  if (result != 0) {
    account->page().ended = 1;
    report_opened(*account, call);
    discard_account(call.fd);
    return result;
  }
  commit(account->counters(), charge);
  account->established = true;
  report_opened(*account, call);
  // A daemon that came back just now may have looked for contexts before this one existed.
  if (!account->enrolled) static_cast<void>(obtain_credit(*account, call, {}, {}));
  return result;
}

// A context that this process did not open was imported. It takes no hca_handle.
[[gnu::cold, gnu::noinline]] Account* adopt_import(Call call) {
  Account* account = open_account(call.fd, call.header->driver_id);
  if (account != nullptr) account->established = true;
  return account;
}

int create(Call call, const Command& command) {
  Account* account = find_account(call.fd);
  if (account == nullptr) account = adopt_import(call);
  if (account == nullptr) return allow_without_account() ? call.forward() : refuse();

  const Record record = record_of(command.kind, command.bytes, command.on_demand);
  const Charge charge{command.kind, 1, record.pinned()};
  if (const int result = forward_claimed(*account, call, charge); result != 0) return result;
  end_streak();

  std::atomic<Record>* entry = account->record(command.handle());
  if (entry == nullptr) [[unlikely]] {
    // Nothing could release this charge later, and a stuck charge would refuse wrongly.
    abandon(account->counters(), charge);
    ++account->page().untracked;
    return 0;
  }
  // A record that is still there is of an object that an importer destroyed.
  release(account->counters(), entry->load(std::memory_order_relaxed));
  commit(account->counters(), charge);
  entry->store(record, std::memory_order_release);
  return 0;
}

int destroy(Call call, const Command& command) {
  Account* account = find_account(call.fd);
  std::atomic<Record>* entry = account == nullptr ? nullptr : account->record(command.handle());
  if (entry == nullptr) return call.forward();

  // Take the record first: once the kernel frees the handle, another thread's create can get it.
  const Record record = entry->exchange({}, std::memory_order_acq_rel);
  const int result = call.forward();
  if (result == 0) {
    release(account->counters(), record);
    end_streak();
  } else if (Record none{}; record.live != 0 && !entry->compare_exchange_strong(none, record)) {
    release(account->counters(), record);
  }
  return result;
}

int reregister(Call call, const Command& command) {
  Account* account = find_account(call.fd);
  std::atomic<Record>* entry = account == nullptr ? nullptr : account->record(command.handle());
  const Record before = entry == nullptr ? Record{} : entry->load();
  if (before.live == 0) return call.forward();

  const Record after = record_of(before.kind(), command.new_range ? command.bytes : before.bytes,
                                 command.new_access ? command.on_demand : before.on_demand != 0);
  const Count kept = std::min(before.pinned(), after.pinned());
  const Charge growth{Resource::mr, 0, after.pinned() - kept};
  if (const int result = forward_claimed(*account, call, growth); result != 0) return result;
  commit(account->counters(), growth);
  release(account->counters(), {Resource::mr, 0, before.pinned() - kept});
  entry->store(after);
  return 0;
}

// libibverbs probes each new descriptor, and falls back on write(), which we do not see, if that fails.
int probe(Call call) {
  const int result = call.forward();
  if (result != 0 && (errno == ENOTTY || errno == EPROTONOSUPPORT)) {
    notice_not_metered("this kernel does not take verbs commands by ioctl");
  }
  return result;
}

// It may have made a handle, but nothing on the wire says so. `rdmactl audit` lists these.
int pass_unknown(Call call) {
  const int result = call.forward();
  Account* account = find_account(call.fd);
  if (result != 0 || account == nullptr) return result;
  const auto packed = std::bit_cast<std::uint64_t>(identify(*call.header));
  for (std::atomic<std::uint64_t>& slot : account->page().unknown_commands) {
    if (std::uint64_t seen = 0; slot.compare_exchange_strong(seen, packed) || seen == packed) break;
  }
  return result;
}

// It reads the command again, so that the common ones need not keep theirs in memory.
[[gnu::cold, gnu::noinline]] int meter_rare(Call call) {
  const Command command = decode(*call.header);
  if (command.action == Action::reregister) return reregister(call, command);
  if (command.action == Action::open) return open_context(call);
  if (command.action == Action::probe) return probe(call);
  if (command.action == Action::unknown) return pass_unknown(call);
  if (command.action == Action::import) forget_descriptor(call.fd);
  return call.forward();
}

}  // namespace

// A job comes here with caches that the kernel has just emptied, so creates and destroys are one
// function, within one page of code.
[[gnu::flatten, gnu::noinline, gnu::aligned(4096)]] int meter(IoctlFunction next, int fd, void* header) {
  const Call call{next, fd, static_cast<ib_uverbs_ioctl_hdr*>(header)};
  const Command command = decode(*call.header);
  if (command.action == Action::create) return create(call, command);
  if (command.action == Action::destroy) return destroy(call, command);
  return command.action == Action::pass ? call.forward() : meter_rare(call);
}

}  // namespace rdmacg::shim
