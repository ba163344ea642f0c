#include "shim/meter.h"

#include <algorithm>
#include <cerrno>

#include "shim/command.h"
#include "shim/context_table.h"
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
    if (kind == Resource::uar) [[unlikely]] {
      visit(2, Resource::other, objects);  // it pins nothing
    }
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

// The daemon works out the sums, which spares a create an atomic step.
void count_created(AccountPage& page, Charge charge) {
  if (charge.objects != 0) page.created[charge.kind].fetch_add(1, std::memory_order_relaxed);
  if (charge.bytes != 0) page.created[Resource::mr_mem].fetch_add(charge.bytes, std::memory_order_relaxed);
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

[[gnu::cold, gnu::noinline]] bool ask(Context& context, VerbsIoctl call, Charge charge, Tickets tickets) {
  Amounts by_resource;
  charge.for_each([&](std::size_t key, Resource resource, Count) { by_resource[resource] = tickets[key]; });
  return obtain_credit(context, call, charge.amounts(), by_resource);
}

[[gnu::cold, gnu::noinline]] void fail(Context& context, VerbsIoctl call, Charge charge) {
  abandon(context.counters(), charge);
  report_failure(context, call, charge.amounts());
}

// Forwards the command under a claim. On success the claim stands, for the caller to commit.
inline int forward_claimed(Context& context, VerbsIoctl call, Charge charge) {
  Counters& counters = context.counters();
  Tickets tickets{};
  bool covered = true;
  charge.for_each([&](std::size_t key, Resource resource, Count amount) {
    tickets[key] = counters.of[resource].claim(amount);
    covered &= counters.of[resource].covers(tickets[key]);
  });
  if (!covered && !ask(context, call, charge, tickets)) [[unlikely]] {
    abandon(context.counters(), charge);
    return refuse();
  }
  const int result = call.forward();
  if (result != 0) [[unlikely]] {
    fail(context, call, charge);
  }
  return result;
}

Record record_of(Resource kind, Count bytes, bool on_demand) {
  return {1, on_demand, index_of(kind) % kResourceSlots, bytes & (2 * kMaxRangeBytes - 1)};
}

int open_context(VerbsIoctl call) {
  forget_descriptor(call.fd);
  Context* context = make_context(call.fd, call.header->driver_id, Origin::opened);
  if (context == nullptr) return allow_without_account() ? call.forward() : refuse();

  const Charge charge{Resource::hca_handle, 1, 0};
  const int result = forward_claimed(*context, call, charge);
  if (result != 0) {
    context->page().ended = 1;
    report_opened(*context, call);
    discard_context(*context);
    return result;
  }
  commit(context->counters(), charge);
  context->established = true;
  report_opened(*context, call);
  // A daemon that started just now may have finished its scan before this context existed.
  if (!context->enrolled) static_cast<void>(obtain_credit(*context, call, {}, {}));
  keep_context(*context);
  return result;
}

// A context that this process did not open was imported. It takes no hca_handle.
[[gnu::cold, gnu::noinline]] Context* adopt_import(VerbsIoctl call) {
  Context* context = make_context(call.fd, call.header->driver_id, Origin::imported);
  if (context == nullptr) return nullptr;
  context->established = true;
  return &keep_context(*context);
}

// With no record nothing could release the charge later, and a charge that stuck would refuse wrongly.
[[gnu::cold, gnu::noinline]] void leave_uncharged(Context& context, Charge charge) {
  abandon(context.counters(), charge);
  ++context.page().untracked;
  notice_not_metered("no memory or file size left to count more objects (see: ulimit -v -f)");
}

int create(VerbsIoctl call, const Command& command) {
  Context* context = find_context(call.fd);
  if (context == nullptr) context = adopt_import(call);
  if (context == nullptr) return allow_without_account() ? call.forward() : refuse();

  const Record record = record_of(command.kind, command.bytes, command.on_demand);
  const Charge charge{command.kind, 1, record.pinned()};
  if (const int result = forward_claimed(*context, call, charge); result != 0) return result;
  end_streak();

  std::atomic<Record>* entry = context->record(command.handle());
  if (entry == nullptr) [[unlikely]] {
    leave_uncharged(*context, charge);
    return 0;
  }
  // If the handle still has a record, another process destroyed that object through an imported context.
  release(context->counters(), entry->load(std::memory_order_relaxed));
  commit(context->counters(), charge);
  count_created(context->page(), charge);
  entry->store(record, std::memory_order_release);
  return 0;
}

int destroy(VerbsIoctl call, const Command& command) {
  Context* context = find_context(call.fd);
  std::atomic<Record>* entry = context == nullptr ? nullptr : context->record(command.handle());
  if (entry == nullptr) return call.forward();

  // Take the record first: once the kernel frees the handle, another thread's create can get it.
  const Record record = entry->exchange({}, std::memory_order_acq_rel);
  const int result = call.forward();
  if (result == 0) {
    release(context->counters(), record);
    end_streak();
  } else if (Record none{}; record.live != 0 && !entry->compare_exchange_strong(none, record)) {
    release(context->counters(), record);
  }
  return result;
}

int reregister(VerbsIoctl call, const Command& command) {
  Context* context = find_context(call.fd);
  std::atomic<Record>* entry = context == nullptr ? nullptr : context->record(command.handle());
  const Record before = entry == nullptr ? Record{} : entry->load();
  if (before.live == 0) return call.forward();

  const Record after = record_of(before.kind(), command.new_range ? command.bytes : before.bytes,
                                 command.new_access ? command.on_demand : before.on_demand != 0);
  const Count kept = std::min(before.pinned(), after.pinned());
  const Charge growth{Resource::mr, 0, after.pinned() - kept};
  if (const int result = forward_claimed(*context, call, growth); result != 0) return result;
  commit(context->counters(), growth);
  count_created(context->page(), growth);
  release(context->counters(), {Resource::mr, 0, before.pinned() - kept});
  entry->store(after);
  return 0;
}

// libibverbs probes each new descriptor, and falls back on write(), which we do not see, if that fails.
int probe(VerbsIoctl call) {
  const int result = call.forward();
  if (result != 0 && (errno == ENOTTY || errno == EPROTONOSUPPORT)) {
    notice_not_metered("this kernel does not take verbs commands by ioctl");
  }
  return result;
}

int watch(VerbsIoctl call, Resource kind) {
  const int result = call.forward();
  if (Context* context = result == 0 ? nullptr : find_context(call.fd)) {
    report_failure(*context, call, Charge{kind, 1, 0}.amounts());
  }
  return result;
}

// We cannot tell whether an unknown command made an object, so it is only noted for `rdmactl audit`.
int pass_unknown(VerbsIoctl call) {
  const int result = call.forward();
  Context* context = find_context(call.fd);
  if (result != 0 || context == nullptr) return result;
  const auto packed = std::bit_cast<std::uint64_t>(identify(*call.header));
  for (std::atomic<std::uint64_t>& slot : context->page().unknown_commands) {
    if (std::uint64_t seen = 0; slot.compare_exchange_strong(seen, packed) || seen == packed) break;
  }
  return result;
}

// Decodes the command again, so that meter() can keep its own copy in registers.
[[gnu::cold, gnu::noinline]] int meter_rare(VerbsIoctl call) {
  const Command command = decode(*call.header);
  if (command.action == Action::reregister) return reregister(call, command);
  if (command.action == Action::open) return open_context(call);
  if (command.action == Action::watch) return watch(call, command.kind);
  if (command.action == Action::probe) return probe(call);
  if (command.action == Action::unknown) return pass_unknown(call);
  if (command.action == Action::import) forget_descriptor(call.fd);
  return call.forward();
}

}  // namespace

// The system calls between two visits leave the caches and the TLB cold. So the code for creates and
// destroys is flattened into one function, which fits in one page.
[[gnu::flatten, gnu::noinline, gnu::aligned(4096)]] int meter(IoctlFunction next, int fd, void* header) {
  const VerbsIoctl call{next, fd, static_cast<ib_uverbs_ioctl_hdr*>(header)};
  const Command command = decode(*call.header);
  if (command.action == Action::create) return create(call, command);
  if (command.action == Action::destroy) return destroy(call, command);
  return command.action == Action::pass ? call.forward() : meter_rare(call);
}

}  // namespace rdmacg::shim
