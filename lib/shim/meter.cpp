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

void abandon(Account& account, const Charge& charge) {
  charge.for_each([&](std::size_t, Resource resource, Count amount) { account.counter(resource).abandon(amount); });
}

void commit(Account& account, const Charge& charge) {
  charge.for_each([&](std::size_t, Resource resource, Count amount) { account.counter(resource).commit(amount); });
}

void release(Account& account, const Charge& charge) {
  charge.for_each([&](std::size_t, Resource resource, Count amount) { account.counter(resource).release(amount); });
}

void release(Account& account, Record record) {
  if (record.live != 0) release(account, {record.kind(), 1, record.pinned()});
}

int refuse() {
  errno = ENOMEM;
  return -1;
}

// Reading first keeps threads from fighting over the cache line.
void end_streak() {
  if (refusal_streak.load(std::memory_order_relaxed) != 0) refusal_streak.store(0, std::memory_order_relaxed);
}

[[gnu::cold, gnu::noinline]] bool ask(Account& account, const Call& call, const Charge& charge,
                                      const Tickets& tickets) {
  Amounts by_resource;
  charge.for_each([&](std::size_t key, Resource resource, Count) { by_resource[resource] = tickets[key]; });
  return obtain_credit(account, call, charge.amounts(), by_resource);
}

[[gnu::cold, gnu::noinline]] void fail(Account& account, const Charge& charge) {
  abandon(account, charge);
  report_failure(account, charge.amounts());
}

// Forwards the command under a claim. On success the claim stands, for the caller to commit.
inline int forward_claimed(Account& account, const Call& call, const Charge& charge) {
  Tickets tickets{};
  bool covered = true;
  charge.for_each([&](std::size_t key, Resource resource, Count amount) {
    tickets[key] = account.counter(resource).claim(amount);
    covered &= account.counter(resource).covers(tickets[key]);
  });
  if (!covered && !ask(account, call, charge, tickets)) [[unlikely]] {
    abandon(account, charge);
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

[[gnu::cold, gnu::noinline]] int open_context(const Call& call) {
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
  commit(*account, charge);
  account->established = true;
  report_opened(*account, call);
  // A daemon that came back just now may have looked for contexts before this one existed.
  if (!account->enrolled) static_cast<void>(obtain_credit(*account, call, {}, {}));
  return result;
}

// A context that this process did not open was imported. It takes no hca_handle.
[[gnu::cold, gnu::noinline]] Account* adopt_import(const Call& call) {
  Account* account = open_account(call.fd, call.header->driver_id);
  if (account != nullptr) account->established = true;
  return account;
}

int create(const Call& call, const Command& command) {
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
    abandon(*account, charge);
    ++account->page().untracked;
    return 0;
  }
  // A record that is still there is of an object that an importer destroyed.
  release(*account, entry->load(std::memory_order_relaxed));
  commit(*account, charge);
  entry->store(record, std::memory_order_release);
  return 0;
}

int destroy(const Call& call, const Command& command) {
  Account* account = find_account(call.fd);
  std::atomic<Record>* entry = account == nullptr ? nullptr : account->record(command.handle());
  if (entry == nullptr) return call.forward();

  // Take the record first: once the kernel frees the handle, another thread's create can get it.
  const Record record = entry->exchange({}, std::memory_order_acq_rel);
  const int result = call.forward();
  if (result == 0) {
    release(*account, record);
    end_streak();
  } else if (Record none{}; record.live != 0 && !entry->compare_exchange_strong(none, record)) {
    release(*account, record);
  }
  return result;
}

[[gnu::noinline]] int reregister(const Call& call, const Command& command) {
  Account* account = find_account(call.fd);
  std::atomic<Record>* entry = account == nullptr ? nullptr : account->record(command.handle());
  const Record before = entry == nullptr ? Record{} : entry->load();
  if (before.live == 0) return call.forward();

  const Record after = record_of(before.kind(), command.new_range ? command.bytes : before.bytes,
                                 command.new_access ? command.on_demand : before.on_demand != 0);
  const Count kept = std::min(before.pinned(), after.pinned());
  const Charge growth{Resource::mr, 0, after.pinned() - kept};
  if (const int result = forward_claimed(*account, call, growth); result != 0) return result;
  commit(*account, growth);
  release(*account, {Resource::mr, 0, before.pinned() - kept});
  entry->store(after);
  return 0;
}

// libibverbs probes each new descriptor, and falls back on write(), which we do not see, if that fails.
[[gnu::cold, gnu::noinline]] int probe(const Call& call) {
  const int result = call.forward();
  if (result != 0 && (errno == ENOTTY || errno == EPROTONOSUPPORT)) {
    notice_not_metered("this kernel does not take verbs commands by ioctl");
  }
  return result;
}

// It may have made a handle, but nothing on the wire says so. `rdmactl audit` lists these.
[[gnu::cold, gnu::noinline]] int pass_unknown(const Call& call, CommandId id) {
  const int result = call.forward();
  Account* account = find_account(call.fd);
  if (result != 0 || account == nullptr) return result;
  const auto packed = std::bit_cast<std::uint64_t>(id);
  for (std::atomic<std::uint64_t>& slot : account->page().unknown_commands) {
    if (std::uint64_t seen = 0; slot.compare_exchange_strong(seen, packed) || seen == packed) break;
  }
  return result;
}

}  // namespace

int meter(const Call& call) {
  const Command command = decode(*call.header);
  switch (command.action) {
    case Action::create:
      return create(call, command);
    case Action::destroy:
      return destroy(call, command);
    case Action::reregister:
      return reregister(call, command);
    case Action::open:
      return open_context(call);
    case Action::probe:
      return probe(call);
    case Action::unknown:
      return pass_unknown(call, command.id);
    case Action::import:
      forget_descriptor(call.fd);
      break;
    case Action::pass:
      break;
  }
  return call.forward();
}

}  // namespace rdmacg::shim
