// The other parts of rdmacg. They are found from where rdmactl is, so that an installed tree can be moved.
#pragma once

#include <filesystem>

namespace rdmacg::cli {

inline std::filesystem::path beside_rdmactl(const char* relative) {
  return (std::filesystem::read_symlink("/proc/self/exe").parent_path() / relative).lexically_normal();
}

inline std::filesystem::path shim_path() { return beside_rdmactl(RDMACG_BIN_TO_LIB "/librdmacg-shim.so"); }
inline std::filesystem::path daemon_path() { return beside_rdmactl(RDMACG_BIN_TO_SBIN "/rdmacgd"); }

}  // namespace rdmacg::cli
