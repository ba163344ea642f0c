#include "shim/account_table.h"

#include <cstdlib>
#include <new>

#include "shim/sys.h"

namespace rdmacg::shim {
namespace {

enum class State {
  free,
  busy,      // one thread is filling or emptying it
  current,   // a descriptor leads to it
  replaced,  // none does, but a mapping or another process may keep the context, so keep its page
};

// Entries are reused and never freed, so any thread can walk the list.
struct Entry {
  Account account;
  std::atomic<State> state{State::busy};
  Entry* next = nullptr;
};

constexpr std::size_t kChunkSlots = 4096;
constexpr std::size_t kChunks = 256;
using Slot = std::atomic<Entry*>;
using Chunk = std::array<Slot, kChunkSlots>;

constinit std::array<std::atomic<Chunk*>, kChunks> chunks{};
constinit std::atomic<Entry*> entries{nullptr};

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

Slot* make_slot(int fd) {
  const auto number = static_cast<std::size_t>(fd);
  if (number < kChunks * kChunkSlots && find_slot(fd) == nullptr) {
    auto* chunk = allocate<Chunk>();
    Chunk* none = nullptr;
    if (!chunks[number / kChunkSlots].compare_exchange_strong(none, chunk)) std::free(chunk);
  }
  return find_slot(fd);
}

bool take(Entry& entry, State from) {
  return entry.state == from && entry.state.compare_exchange_strong(from, State::busy);
}

Entry* take_free_entry() {
  for (Entry* entry = entries; entry != nullptr; entry = entry->next) {
    if (take(*entry, State::free)) return entry;
  }
  auto* entry = allocate<Entry>();
  if (entry == nullptr) return nullptr;
  entry->next = entries;
  while (!entries.compare_exchange_weak(entry->next, entry)) {
  }
  return entry;
}

Entry* detach(int fd) {
  Slot* slot = find_slot(fd);
  return slot == nullptr ? nullptr : slot->exchange(nullptr);
}

void free_entry(Entry& entry) {
  entry.account.close();
  entry.state = State::free;
}

// A daemon without a lifeline for this context learns of its end from the page.
void mark_ended(Account& account) {
  for (const Resource resource : kResources) {
    account.counter(resource).held = 0;
    account.counter(resource).used = 0;
  }
  account.page().ended = 1;
}

}  // namespace

Account* find_account(int fd) {
  const Slot* slot = find_slot(fd);
  Entry* entry = slot == nullptr ? nullptr : slot->load(std::memory_order_acquire);
  return entry == nullptr ? nullptr : &entry->account;
}

Account* open_account(int fd, std::uint32_t driver_id) {
  const KeepErrno keep;
  Slot* slot = make_slot(fd);
  Entry* entry = slot == nullptr ? nullptr : take_free_entry();
  if (entry == nullptr) return nullptr;
  if (!entry->account.open(fd, driver_id)) {
    entry->state = State::free;
    return nullptr;
  }
  entry->state = State::current;
  Entry* winner = nullptr;
  if (slot->compare_exchange_strong(winner, entry)) return &entry->account;
  mark_ended(entry->account);
  free_entry(*entry);
  return &winner->account;
}

void discard_account(int fd) {
  const KeepErrno keep;
  if (Entry* entry = detach(fd)) {
    mark_ended(entry->account);
    free_entry(*entry);
  }
}

void forget_descriptor(int fd) {
  const KeepErrno keep;
  if (Entry* entry = detach(fd)) entry->state = State::replaced;
  for (Entry* entry = entries; entry != nullptr; entry = entry->next) {
    if (!take(*entry, State::replaced)) continue;
    Account& account = entry->account;
    if (account.has_ended(fd)) mark_ended(account);
    // Without a tag nobody could tell when to let go, and the daemon has a mapping of its own.
    if (account.page().ended != 0 || account.page().tagged == 0) {
      free_entry(*entry);
    } else {
      entry->state = State::replaced;
    }
  }
}

}  // namespace rdmacg::shim
