#include "shim/next_symbol.h"

#include <elf.h>
#include <link.h>

#include <cstdint>
#include <cstring>

namespace rdmacg::shim {
namespace {

struct Search {
  const char* name;
  bool past_shim = false;
  void* found = nullptr;
};

// glibc relocates the addresses in a dynamic section on most architectures, and not on all.
template <typename T>
const T* table(const dl_phdr_info& object, const ElfW(Dyn) * entry, ElfW(Sxword) tag) {
  for (; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != tag) continue;
    const ElfW(Addr) address = entry->d_un.d_ptr;
    return reinterpret_cast<const T*>(address < object.dlpi_addr ? address + object.dlpi_addr : address);
  }
  return nullptr;
}

void* look_up(const dl_phdr_info& object, const ElfW(Dyn) * dynamic, const char* name) {
  const auto* hashes = table<std::uint32_t>(object, dynamic, DT_GNU_HASH);
  const auto* symbols = table<ElfW(Sym)>(object, dynamic, DT_SYMTAB);
  const auto* strings = table<char>(object, dynamic, DT_STRTAB);
  const auto* versions = table<ElfW(Versym)>(object, dynamic, DT_VERSYM);
  if (hashes == nullptr || symbols == nullptr || strings == nullptr || hashes[0] == 0) return nullptr;

  std::uint32_t hash = 5381;
  for (const char* c = name; *c != '\0'; ++c) hash = hash * 33 + static_cast<unsigned char>(*c);
  const std::uint32_t bucket_count = hashes[0];
  const std::uint32_t first_symbol = hashes[1];
  const std::uint32_t* buckets = hashes + 4 + hashes[2] * (sizeof(ElfW(Addr)) / sizeof(std::uint32_t));
  const std::uint32_t* chain = buckets + bucket_count;

  constexpr ElfW(Versym) kOldVersion = 0x8000;
  for (std::uint32_t i = buckets[hash % bucket_count]; i != 0; ++i) {
    const ElfW(Sym)& symbol = symbols[i];
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
        (versions == nullptr || (versions[i] & kOldVersion) == 0) && std::strcmp(strings + symbol.st_name, name) == 0) {
      return reinterpret_cast<void*>(object.dlpi_addr + symbol.st_value);
    }
    if ((chain[i - first_symbol] & 1) != 0) break;
  }
  return nullptr;
}

// A job can get the shim twice, from its image and from the node. A second copy would charge everything again.
bool is_shim(const dl_phdr_info& object) {
  const char* slash = std::strrchr(object.dlpi_name, '/');
  return slash != nullptr && std::strcmp(slash + 1, "librdmacg-shim.so") == 0;
}

int visit(dl_phdr_info* object, std::size_t /*size*/, void* data) {
  auto& search = *static_cast<Search*>(data);
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    if (object->dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
    const auto* dynamic = reinterpret_cast<const ElfW(Dyn)*>(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
    if (search.past_shim && !is_shim(*object)) search.found = look_up(*object, dynamic, search.name);
    if (dynamic == _DYNAMIC) search.past_shim = true;
  }
  return search.found != nullptr ? 1 : 0;
}

}  // namespace

void* next_symbol(const char* name) {
  Search search{name};
  dl_iterate_phdr(visit, &search);
  return search.found;
}

}  // namespace rdmacg::shim
