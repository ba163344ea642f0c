// Finds the fields of ib_uverbs that the kernel programs read, by looking at objects whose contents are known.
// So the module needs no BTF, and a vendor's build with other structs works too.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/result.h"
#include "bpf/tables.h"

namespace rdmacg::loader {

struct KernelMemory {
  std::function<std::uint64_t(std::uint64_t address)> word;  // 0 if it cannot be read
  std::function<std::uint64_t(std::uint64_t xarray, std::uint32_t index)> entry;
};

struct Specimen {
  std::uint64_t object;  // the address of its ib_uobject. Only an MR's need be right
  std::uint32_t type;
  std::uint32_t handle;
  std::uint64_t address = 0;  // an MR's
  std::uint64_t length = 0;
};

// The specimens are all on the file `ufile`. They must be of three types, and two of them be different MRs.
Result<bpf::Layout> find_layout(const KernelMemory& memory, std::uint64_t ufile, std::vector<Specimen> specimens);

// For DEVX objects, whose `type` is the opcode that made them. They must have two opcodes. 0 if it is not found.
std::uint32_t find_devx_id(const KernelMemory& memory, const bpf::Layout& layout,
                           const std::vector<Specimen>& specimens);

}  // namespace rdmacg::loader
