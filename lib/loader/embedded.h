#pragma once

#include <string_view>

namespace rdmacg::loader {

// The ELF file that clang made of lib/bpf.
std::string_view embedded_programs();

}  // namespace rdmacg::loader
