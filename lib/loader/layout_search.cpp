#include "loader/layout_search.h"

#include <algorithm>
#include <optional>

namespace rdmacg::loader {
namespace {

// Each struct is a few hundred bytes at most.
constexpr std::uint32_t kSearched = 1024;
constexpr std::uint32_t kPointer = 8;

// The lowest offset that fits every specimen. A higher one is in a driver's copy, or in the next allocation.
std::optional<std::uint32_t> offset_where(const std::vector<Specimen>& specimens, std::uint32_t step,
                                          const auto& fits) {
  for (std::uint32_t offset = 0; offset < kSearched; offset += step) {
    if (std::ranges::all_of(specimens, [&](const Specimen& each) { return fits(each, offset); })) return offset;
  }
  return std::nullopt;
}

bool is_kernel_address(std::uint64_t word) { return word >> 63 != 0; }

// A pointer in the object, and a field behind it that has the wanted value.
struct Path {
  std::uint32_t pointer;
  std::uint32_t field;
};

template <typename Field>
std::optional<Path> path_to(const KernelMemory& memory, const std::vector<Specimen>& specimens,
                            Field Specimen::*wanted) {
  for (std::uint32_t pointer = 0; pointer < kSearched; pointer += kPointer) {
    const auto field = offset_where(specimens, sizeof(Field), [&](const Specimen& each, std::uint32_t offset) {
      const std::uint64_t target = memory.word(each.object + pointer);
      return is_kernel_address(target) && static_cast<Field>(memory.word(target + offset)) == each.*wanted;
    });
    if (field) return Path{pointer, *field};
  }
  return std::nullopt;
}

// The one pointer that the file and all its objects have in common.
std::optional<std::uint32_t> find_context(const KernelMemory& memory, std::uint64_t ufile,
                                          const std::vector<Specimen>& specimens) {
  for (std::uint32_t in_file = 0; in_file < kSearched; in_file += kPointer) {
    const std::uint64_t context = memory.word(ufile + in_file);
    const auto has_it = [&](const Specimen& each, std::uint32_t at) {
      return memory.word(each.object + at) == context;
    };
    if (is_kernel_address(context) && context != ufile && offset_where(specimens, kPointer, has_it)) return in_file;
  }
  return std::nullopt;
}

}  // namespace

Result<bpf::Layout> find_layout(const KernelMemory& memory, std::uint64_t ufile, std::vector<Specimen> specimens) {
  const auto missing = [](const char* what) { return failure("cannot find {} in this ib_uverbs", what); };
  std::vector<Specimen> mrs = specimens;
  std::erase_if(mrs, [](const Specimen& each) { return each.length == 0; });

  const auto handles = offset_where(mrs, kPointer, [&](const Specimen& each, std::uint32_t offset) {
    return memory.entry(ufile + offset, each.handle) == each.object;
  });
  if (!handles) return missing("a file's handles");
  // A provider can make objects of its own along with the others, and the hooks may have seen one of those last.
  for (Specimen& each : specimens) each.object = memory.entry(ufile + *handles, each.handle);
  const auto file = offset_where(specimens, kPointer, [&](const Specimen& each, std::uint32_t offset) {
    return memory.word(each.object + offset) == ufile;
  });
  if (!file) return missing("an object's file");
  const auto context = find_context(memory, ufile, specimens);
  if (!context) return missing("a file's context");
  const auto type = path_to(memory, specimens, &Specimen::type);
  if (!type) return missing("an object's type");
  const auto length = path_to(memory, mrs, &Specimen::length);
  const auto address = path_to(memory, mrs, &Specimen::address);
  if (!length || !address || length->pointer != address->pointer) return missing("an MR's range");
  return bpf::Layout{.is_known = 1,
                     .object_file = *file,
                     .object_body = length->pointer,
                     .object_type = type->pointer,
                     .type_id = type->field,
                     .file_handles = *handles,
                     .file_context = *context,
                     .mr_length = length->field,
                     .mr_address = address->field};
}

std::uint32_t find_devx_id(const KernelMemory& memory, const bpf::Layout& layout,
                           const std::vector<Specimen>& specimens) {
  const auto has_opcode = [&](const Specimen& each, std::uint32_t offset) {
    return memory.word(memory.word(each.object + layout.object_body) + offset) >> 32 == each.type;
  };
  return offset_where(specimens, kPointer, has_opcode).value_or(0);
}

}  // namespace rdmacg::loader
