#include "shim/context_table.h"

#include <cstdlib>
#include <new>
#include <utility>

namespace rdmacg::shim {
namespace {

struct Entry : Context {
  Entry* older = nullptr;
};

constexpr std::size_t kChunkSlots = 4096;
constexpr std::size_t kChunks = 256;
using Slot = std::atomic<Entry*>;
using Chunk = std::array<Slot, kChunkSlots>;

constinit std::array<std::atomic<Chunk*>, kChunks> chunks{};

// Every context that has been kept, newest first. A thread takes the whole list to work on it.
constinit std::atomic<Entry*> newest{nullptr};

// After a whole sweep that leaves N entries, the next comes N / kChecksPerOpen opens later.
constexpr long kChecksPerOpen = 4;
constinit std::atomic<long> opens_until_whole_sweep{0};

// A mapping or another process can keep a context after its descriptor is closed. A daemon that has never
// seen such a context finds it only by its account's descriptor, so we keep that for the newest few.
constexpr long kClosedContextsWithDescriptor = 4;

template <typename T>
T* allocate() {
  void* memory = std::malloc(sizeof(T));
  return memory == nullptr ? nullptr : new (memory) T{};
}

Slot* find_slot(int fd) {
  const auto number = static_cast<std::size_t>(fd);
  if (number >= kChunks * kChunkSlots) return nullptr;
  Chunk* chunk = chunks[number / kChunkSlots].load(std::memory_order_acquire);
  return chunk == nullptr ? nullptr : &(*chunk)[number % kChunkSlots];
}

bool make_slot(int fd) {
  const auto number = static_cast<std::size_t>(fd);
  if (number < kChunks * kChunkSlots && find_slot(fd) == nullptr) {
    auto* chunk = allocate<Chunk>();
    Chunk* none = nullptr;
    if (!chunks[number / kChunkSlots].compare_exchange_strong(none, chunk)) std::free(chunk);
  }
  return find_slot(fd) != nullptr;
}

// Puts a list that this thread has taken back, behind what others have added meanwhile.
void put_back(Entry* list) {
  for (Entry* none = nullptr; list != nullptr && !newest.compare_exchange_strong(none, list); none = nullptr) {
    Entry* added = newest.exchange(nullptr);
    Entry** end = &added;
    while (*end != nullptr) end = &(*end)->older;
    *end = list;
    list = added;
  }
}

void free_context(Context* context) {
  if (context == nullptr) return;
  const KeepErrno keep;
  context->close();
  std::free(static_cast<Entry*>(context));
}

void clear_slot(Entry* entry) {
  if (Slot* slot = find_slot(entry->fd())) slot->compare_exchange_strong(entry, nullptr);
}

// A daemon without a close notifier for this context learns of its end from the page.
void mark_ended(Context& context) {
  for (const Resource resource : kResources) {
    context.counters().of[resource].held = 0;
    context.counters().of[resource].used = 0;
  }
  context.page().ended = 1;
}

enum class State { open, closed, ended };

State check(Entry& entry, const DeviceFile& witness) {
  // An open descriptor counts even if the device is gone, since other threads may be using the entry.
  if (find_context(entry.fd()) == &entry && entry.descriptor_is_on_device()) return State::open;
  if (entry.page().ended == 0 && entry.has_lost_tag(witness)) mark_ended(entry);
  // Without a tag we could never tell when to let go. The daemon has a mapping of its own.
  return entry.page().ended != 0 || entry.page().tagged == 0 ? State::ended : State::closed;
}

// Frees the entries of contexts that have ended, but for one, which it returns. Most sweeps stop at the first
// entry that has not, so the cost of an open does not grow with the number of contexts.
Context* sweep(const DeviceFile& witness) {
  const bool whole = opens_until_whole_sweep.fetch_sub(1) <= 0;
  Entry* list = newest.exchange(nullptr);
  Context* ended = nullptr;
  long kept = 0;
  long closed = 0;
  for (Entry** link = &list; *link != nullptr && (whole || kept == 0);) {
    Entry* entry = *link;
    const State state = check(*entry, witness);
    if (state == State::ended) {
      *link = entry->older;
      clear_slot(entry);
      free_context(std::exchange(ended, entry));
      continue;
    }
    if (state == State::closed && ++closed > kClosedContextsWithDescriptor) entry->close_account_descriptor();
    ++kept;
    link = &entry->older;
  }
  if (whole && kept != 0) opens_until_whole_sweep = kept / kChecksPerOpen;
  put_back(list);
  return ended;
}

}  // namespace

Context* find_context(int fd) {
  const Slot* slot = find_slot(fd);
  return slot == nullptr ? nullptr : slot->load(std::memory_order_acquire);
}

void forget_descriptor(int fd) {
  if (Slot* slot = find_slot(fd)) *slot = nullptr;
}

Context* make_context(int fd, std::uint32_t driver_id, Origin origin) {
  const KeepErrno keep;
  const DeviceFile device = DeviceFile::of(fd);
  // A descriptor does not see its own tags, so an imported one would report its living context as ended.
  Context* ended = sweep(origin == Origin::opened ? device : DeviceFile{});
  Entry* entry = make_slot(fd) ? allocate<Entry>() : nullptr;
  if (entry != nullptr && entry->open(device, driver_id)) {
    entry->predecessor = ended;
    return entry;
  }
  // The one that has ended may hold the descriptor or the address space that was lacking.
  free_context(ended);
  if (entry != nullptr && ended != nullptr && entry->open(device, driver_id)) return entry;
  std::free(entry);
  return nullptr;
}

Context& keep_context(Context& context) {
  free_context(std::exchange(context.predecessor, nullptr));
  auto* entry = static_cast<Entry*>(&context);
  Slot* slot = find_slot(entry->fd());
  if (Entry* winner = nullptr; slot != nullptr && !slot->compare_exchange_strong(winner, entry)) {
    discard_context(context);
    return *winner;
  }
  entry->older = newest;
  while (!newest.compare_exchange_weak(entry->older, entry)) {
  }
  return context;
}

void discard_context(Context& context) {
  const KeepErrno keep;
  mark_ended(context);
  clear_slot(static_cast<Entry*>(&context));
  free_context(context.predecessor);
  free_context(&context);
}

}  // namespace rdmacg::shim
