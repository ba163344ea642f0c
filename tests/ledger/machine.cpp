#include "tests/ledger/machine.h"

#include <linux/bpf.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <list>
#include <map>
#include <string>
#include <utility>

// As in the kernel, the place of a hash's deleted value is used again at once.
struct Storage {
  Map* map;
  char* values;
  std::map<std::string, __u32> places;  // by key
  std::vector<bool> is_taken;
};

namespace rdmacg::test {
namespace {

struct Thread {
  Task* task;
  char* stack;
  ucontext_t context;
};

constexpr std::size_t kStackBytes = 1 << 18;

struct {
  std::mt19937 chances;
  __u64 time = 0;
  std::list<Storage> maps;
  std::vector<Thread*> running;
  Thread* current = nullptr;
  unsigned turn = 0;
  const std::function<void(Task&)>* body = nullptr;
} machine;

std::size_t bytes_of(const Map& map) { return std::size_t{map.entries} * map.value_bytes; }

char* allocate(std::size_t bytes) {
  return static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

Storage& storage_of(Map* map) {
  if (map->storage == nullptr) map->storage = &machine.maps.emplace_back(Storage{map, allocate(bytes_of(*map))});
  return *map->storage;
}

std::string key_in(const Map* map, const void* key) { return {static_cast<const char*>(key), map->key_bytes}; }

// The thread stays away while others get through whole commands, as one does that has been preempted.
void stall() {
  for (int turns = 0; turns < 64; ++turns) yield();
}

void run_current() {
  (*machine.body)(*machine.current->task);
  std::erase(machine.running, machine.current);
}

}  // namespace

void reset_machine(unsigned seed) {
  for (const Storage& storage : machine.maps) {
    munmap(storage.values, bytes_of(*storage.map));
    storage.map->storage = nullptr;
  }
  machine.maps.clear();
  machine.chances.seed(seed);
  machine.time = 0;
}

unsigned pick(std::size_t count) { return static_cast<unsigned>(machine.chances() % count); }

void run_threads(const std::vector<Task*>& tasks, unsigned turn, const std::function<void(Task&)>& body) {
  static std::vector<char*> stacks;
  while (stacks.size() < tasks.size()) stacks.push_back(allocate(kStackBytes));
  std::vector<Thread> threads(tasks.size());
  ucontext_t after_each;
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    Thread& thread = threads[index] = {tasks[index], stacks[index]};
    getcontext(&thread.context);
    thread.context.uc_stack = {.ss_sp = thread.stack, .ss_size = kStackBytes};
    thread.context.uc_link = &after_each;
    makecontext(&thread.context, run_current, 0);
    machine.running.push_back(&thread);
  }
  machine.turn = turn;
  machine.body = &body;
  while (!machine.running.empty()) {
    machine.current = machine.running[pick(machine.running.size())];
    swapcontext(&after_each, &machine.current->context);
  }
  machine.turn = 0;
}

void yield() {
  Thread* last = std::exchange(machine.current, machine.running[pick(machine.running.size())]);
  if (last != machine.current) swapcontext(&last->context, &machine.current->context);
}

}  // namespace rdmacg::test

using rdmacg::test::key_in;
using rdmacg::test::machine;
using rdmacg::test::one_in;
using rdmacg::test::stall;
using rdmacg::test::storage_of;
using rdmacg::test::yield;

void may_switch() {
  if (one_in(machine.turn)) one_in(16) ? stall() : yield();
}

__u32 places_in(Map* map) {
  return map->type == BPF_MAP_TYPE_ARRAY ? map->entries : static_cast<__u32>(storage_of(map).is_taken.size());
}

void* value_in(Map* map, __u32 place) {
  const Storage& storage = storage_of(map);
  const bool is_there = place < places_in(map) && (map->type == BPF_MAP_TYPE_ARRAY || storage.is_taken[place]);
  return is_there ? storage.values + std::size_t{place} * map->value_bytes : nullptr;
}

void* bpf_map_lookup_elem(Map* map, const void* key) {
  if (map->type == BPF_MAP_TYPE_ARRAY) return value_in(map, *static_cast<const __u32*>(key));
  may_switch();
  const auto found = storage_of(map).places.find(key_in(map, key));
  void* value = found == storage_of(map).places.end() ? nullptr : value_in(map, found->second);
  if (value != nullptr && machine.turn != 0 && one_in(8)) stall();  // so that the entry can go meanwhile
  return value;
}

long bpf_map_update_elem(Map* map, const void* key, const void* value, __u64 flags) {
  may_switch();
  Storage& storage = storage_of(map);
  const auto free = std::ranges::find(storage.is_taken, false) - storage.is_taken.begin();
  const auto [entry, is_new] = storage.places.try_emplace(key_in(map, key), static_cast<__u32>(free));
  if (!is_new && flags == BPF_NOEXIST) return -EEXIST;
  storage.is_taken.resize(std::max<std::size_t>(storage.is_taken.size(), entry->second + 1));
  storage.is_taken[entry->second] = true;
  std::memcpy(value_in(map, entry->second), value, map->value_bytes);
  may_switch();
  return 0;
}

long bpf_map_delete_elem(Map* map, const void* key) {
  may_switch();
  const auto entry = storage_of(map).places.extract(key_in(map, key));
  if (entry) storage_of(map).is_taken[entry.mapped()] = false;
  may_switch();
  return entry ? 0 : -ENOENT;
}

// Nothing that the model allocates is ever unmapped, so only a field behind a null pointer can fault.
long bpf_probe_read_kernel(void* into, __u32 size, const void* from) {
  may_switch();
  const bool faults = reinterpret_cast<std::uintptr_t>(from) < 4096;
  faults ? std::memset(into, 0, size) : std::memcpy(into, from, size);
  return faults ? -EFAULT : 0;
}

long bpf_probe_read_kernel_str(void* into, __u32 size, const void* from) {
  return std::snprintf(static_cast<char*>(into), size, "%s", from == nullptr ? "" : static_cast<const char*>(from));
}

void* bpf_get_current_task_btf() { return machine.current->task; }
void* bpf_task_pt_regs(void* task) { return &static_cast<rdmacg::test::Task*>(task)->registers; }
__u64 bpf_ktime_get_ns() { return machine.time += 1000; }
