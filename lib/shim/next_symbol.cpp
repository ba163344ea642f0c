#include "shim/next_symbol.h"

#include <cstring>

#include "shim/loaded_object.h"

namespace rdmacg::shim {
namespace {

// Searches the object's GNU hash table, as the loader does.
void* look_up(const LoadedObject& object, const char* name) {
  const auto* hashes = object.table<std::uint32_t>(DT_GNU_HASH);
  const auto* symbols = object.table<ElfW(Sym)>(DT_SYMTAB);
  const auto* strings = object.table<char>(DT_STRTAB);
  const auto* versions = object.table<ElfW(Versym)>(DT_VERSYM);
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
      return reinterpret_cast<void*>(object.address_of(symbol.st_value));
    }
    if ((chain[i - first_symbol] & 1) != 0) break;
  }
  return nullptr;
}

// A job can get the shim twice, from its image and from the node. A second copy would charge everything again.
bool is_shim(const LoadedObject& object) { return std::strcmp(object.soname(), "librdmacg-shim.so") == 0; }

}  // namespace

void* next_symbol(const char* name) {
  bool past_shim = false;
  void* found = nullptr;
  visit_loaded_objects([&](const LoadedObject& object, const dl_phdr_info& /*info*/) {
    if (past_shim && !is_shim(object)) found = look_up(object, name);
    if (object.dynamic() == _DYNAMIC) past_shim = true;
    return found != nullptr;
  });
  return found;
}

void* libc_symbol(const char* name) {
  void* found = nullptr;
  visit_loaded_objects([&](const LoadedObject& object, const dl_phdr_info& /*info*/) {
    if (std::strcmp(object.soname(), "libc.so.6") == 0) found = look_up(object, name);
    return found != nullptr;
  });
  return found;
}

}  // namespace rdmacg::shim
