#pragma once

#include <filesystem>

namespace rdmacg::cli {

// Found from where rdmactl is, so that an installed tree can be moved.
inline std::filesystem::path shim_path() {
  return (std::filesystem::read_symlink("/proc/self/exe").parent_path() / RDMACG_BIN_TO_LIB / "librdmacg-shim.so")
      .lexically_normal();
}

}  // namespace rdmacg::cli
