// The meter's files in bpffs. They keep it in the kernel while no process of ours runs.
//
//   /sys/fs/bpf/rdmacg/tables-FORMAT/MAP
//   /sys/fs/bpf/rdmacg/programs-FORMAT-GENERATION/{control, hook-*, scan_*, gate-*, link-gate-*}
#pragma once

#include <cstdint>

#include "base/fd.h"
#include "base/result.h"

namespace rdmacg::loader {

inline constexpr const char* kPinFolder = "/sys/fs/bpf/rdmacg";
inline constexpr std::string_view kGatePrefix = "gate-";

std::string tables_folder();
std::string programs_folder(std::uint32_t generation);

Result<Fd> open_pin(const std::string& path);
Result<> pin(int fd, const std::string& path);

[[nodiscard]] bool has_gates(std::uint32_t generation);
// Needs no capability.
Result<> attach_gates(std::uint32_t generation);
void detach_gates(std::uint32_t generation);

// Removes this format's other programs, and with generation 0 its tables too.
void remove_others(std::uint32_t generation);
Result<> remove_format(int format);

// Takes everything out of the kernel, and tells a daemon that is using it. Succeeds if nothing is loaded.
Result<> unload();

// Differs each time that the kernel module is loaded, and is 0 while it is not.
std::uint64_t module_id(const char* name);

}  // namespace rdmacg::loader
