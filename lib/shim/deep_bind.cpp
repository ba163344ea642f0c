#include "shim/deep_bind.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "shim/loaded_object.h"
#include "shim/next_symbol.h"
#include "shim/notice.h"
#include "shim/sys.h"

namespace rdmacg::shim {
namespace {

constinit std::atomic<bool> deep_bind_seen{false};
constinit std::atomic<unsigned long long> loads_seen{0};

// Python wheels add a hash to the name of their copy.
bool is_libibverbs(const LoadedObject& object) {
  constexpr char kName[] = "libibverbs";
  return std::strncmp(object.soname(), kName, sizeof kName - 1) == 0;
}

// A lazy binding that has not been made yet points into the library's own code.
bool contains(const LoadedObject& object, std::uintptr_t address) {
  return std::ranges::any_of(object.segments(), [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD && address - object.address_of(segment.p_vaddr) < segment.p_memsz;
  });
}

// The loader makes the whole pages of the RELRO segment read-only once it has relocated them.
bool store(const LoadedObject& object, std::uintptr_t slot, void* function) {
  const auto page_bytes = static_cast<std::uintptr_t>(getpagesize());
  const auto page_of = [&](std::uintptr_t address) { return address & ~(page_bytes - 1); };
  const bool read_only = std::ranges::any_of(object.segments(), [&](const ElfW(Phdr) & segment) {
    const std::uintptr_t start = object.address_of(segment.p_vaddr);
    return segment.p_type == PT_GNU_RELRO && slot >= page_of(start) && slot < page_of(start + segment.p_memsz);
  });
  if (read_only && syscall(SYS_mprotect, page_of(slot), page_bytes, long{PROT_READ | PROT_WRITE}) != 0) return false;
  __atomic_store_n(reinterpret_cast<void**>(slot), function, __ATOMIC_RELEASE);
  if (read_only) syscall(SYS_mprotect, page_of(slot), page_bytes, long{PROT_READ});
  return true;
}

void rebind(const LoadedObject& object, ElfW(Sxword) table_tag, ElfW(Sxword) bytes_tag, void* ioctl) {
  const auto* symbols = object.table<ElfW(Sym)>(DT_SYMTAB);
  const auto* strings = object.table<char>(DT_STRTAB);
  const auto* table = object.table<ElfW(Rela)>(table_tag);
  if (symbols == nullptr || strings == nullptr || table == nullptr) return;
  for (const ElfW(Rela) & relocation : std::span(table, object.value(bytes_tag) / sizeof(ElfW(Rela)))) {
    if (std::strcmp(strings + symbols[ELF64_R_SYM(relocation.r_info)].st_name, "ioctl") != 0) continue;
    const std::uintptr_t slot = object.address_of(relocation.r_offset);
    void* bound = __atomic_load_n(reinterpret_cast<void**>(slot), __ATOMIC_ACQUIRE);
    // Any other function is ours already, or another tool's hook.
    if (bound != libc_symbol("ioctl") && !contains(object, reinterpret_cast<std::uintptr_t>(bound))) continue;
    if (!store(object, slot, ioctl)) notice_not_metered("libibverbs was loaded with RTLD_DEEPBIND");
  }
}

}  // namespace

void note_deep_bind() { deep_bind_seen = true; }

void rebind_libibverbs(void* ioctl) {
  if (!deep_bind_seen) return;
  const KeepErrno keep;
  bool first = true;
  visit_loaded_objects([&](const LoadedObject& object, const dl_phdr_info& info) {
    // One dlopen can bring hundreds of libraries, each of which leads here. One search is enough.
    if (first && loads_seen.exchange(info.dlpi_adds) == info.dlpi_adds) return true;
    first = false;
    if (is_libibverbs(object)) {
      rebind(object, DT_JMPREL, DT_PLTRELSZ, ioctl);
      rebind(object, DT_RELA, DT_RELASZ, ioctl);  // built with -fno-plt
    }
    return false;
  });
}

}  // namespace rdmacg::shim
