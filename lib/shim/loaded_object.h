// Reads the program or a library as the loader has mapped it.
#pragma once

#include <elf.h>
#include <link.h>

#include <cstdint>
#include <span>

namespace rdmacg::shim {

class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info) : info_(info) {
    for (const ElfW(Phdr) & segment : segments()) {
      if (segment.p_type == PT_DYNAMIC) dynamic_ = reinterpret_cast<const ElfW(Dyn)*>(address_of(segment.p_vaddr));
    }
  }

  [[nodiscard]] const ElfW(Dyn) * dynamic() const { return dynamic_; }
  [[nodiscard]] std::span<const ElfW(Phdr)> segments() const { return {info_.dlpi_phdr, info_.dlpi_phnum}; }
  [[nodiscard]] std::uintptr_t address_of(ElfW(Addr) offset) const { return info_.dlpi_addr + offset; }

  // An entry of the dynamic section, or zero.
  [[nodiscard]] std::uintptr_t value(ElfW(Sxword) tag) const {
    for (const ElfW(Dyn)* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  }

  // Null if there is none. glibc relocates these addresses on most architectures, and not on all.
  template <typename T>
  [[nodiscard]] const T* table(ElfW(Sxword) tag) const {
    const std::uintptr_t address = value(tag);
    return reinterpret_cast<const T*>(address != 0 && address < info_.dlpi_addr ? address_of(address) : address);
  }

  // Empty if it has none.
  [[nodiscard]] const char* soname() const {
    const char* strings = table<char>(DT_STRTAB);
    return strings == nullptr ? "" : strings + value(DT_SONAME);
  }

 private:
  const dl_phdr_info& info_;
  const ElfW(Dyn) * dynamic_ = nullptr;
};

// Calls `visit` with each object and its dl_phdr_info, in the order of loading, until it returns true.
template <typename Visit>
void visit_loaded_objects(Visit visit) {
  dl_iterate_phdr([](dl_phdr_info* info, std::size_t /*size*/,
                     void* data) { return (*static_cast<Visit*>(data))(LoadedObject(*info), *info) ? 1 : 0; },
                  &visit);
}

}  // namespace rdmacg::shim
