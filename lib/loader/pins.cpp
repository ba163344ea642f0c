#include "loader/pins.h"

#include <bpf/bpf.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "loader/mapped_tables.h"

namespace rdmacg::loader {
namespace {

constexpr std::string_view kLinkPrefix = "link-";

std::vector<std::string> names_with(std::string_view prefix, const std::string& folder) {
  std::vector<std::string> names = list_folder(folder);
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(prefix); });
  return names;
}

// A program that has just been detached stays attached until the kernel has freed its link.
Fd attach(const Fd& program) {
  for (int tries = 200;; --tries) {
    const int link = bpf_raw_tracepoint_open(nullptr, program.get());
    if (link >= 0 || (errno != EBUSY && errno != E2BIG) || tries == 0) return Fd(link);
    usleep(10'000);
  }
}

Result<> remove_where(const auto& is_meant) {
  for (const std::string& name : list_folder(kPinFolder)) {
    const std::string path = fmt::format("{}/{}", kPinFolder, name);
    std::error_code error;
    if (is_meant(name)) std::filesystem::remove_all(path, error);
    if (error) return failure("cannot remove {}: {}", path, error.message());
  }
  return {};
}

}  // namespace

std::string tables_folder() { return fmt::format("{}/tables-{}", kPinFolder, static_cast<int>(bpf::kTablesFormat)); }

std::string programs_folder(std::uint32_t generation) {
  return fmt::format("{}/programs-{}-{}", kPinFolder, static_cast<int>(bpf::kTablesFormat), generation);
}

Result<Fd> open_pin(const std::string& path) {
  Fd fd(bpf_obj_get(path.c_str()));
  if (!fd) return system_failure("cannot open {}", path);
  return fd;
}

Result<> pin(int fd, const std::string& path) {
  if (bpf_obj_pin(fd, path.c_str()) != 0) return system_failure("cannot make {}", path);
  return {};
}

bool has_gates(std::uint32_t generation) { return !names_with(kLinkPrefix, programs_folder(generation)).empty(); }

Result<> attach_gates(std::uint32_t generation) {
  const std::string folder = programs_folder(generation);
  for (const std::string& name : names_with(kGatePrefix, folder)) {
    const std::string path = fmt::format("{}/{}{}", folder, kLinkPrefix, name);
    if (access(path.c_str(), F_OK) == 0) continue;
    Result<> done = open_pin(fmt::format("{}/{}", folder, name)).and_then([&](const Fd& program) -> Result<> {
      const Fd link = attach(program);
      if (!link) return system_failure("cannot attach {}", name);
      return pin(link.get(), path);
    });
    if (!done) return done;
  }
  return {};
}

void detach_gates(std::uint32_t generation) {
  const std::string folder = programs_folder(generation);
  for (const std::string& name : names_with(kLinkPrefix, folder)) unlink(fmt::format("{}/{}", folder, name).c_str());
}

void remove_others(std::uint32_t generation) {
  const std::string own = fmt::format("programs-{}-", static_cast<int>(bpf::kTablesFormat));
  static_cast<void>(remove_where([&](const std::string& name) {
    return name.starts_with(own) ? name != own + std::to_string(generation)
                                 : generation == 0 && tables_folder().ends_with("/" + name);
  }));
}

Result<> remove_format(int format) {
  return remove_where([&](const std::string& name) {
    return name == fmt::format("tables-{}", format) || name.starts_with(fmt::format("programs-{}-", format));
  });
}

// The folder itself stays, because the daemon's unit has it mounted.
Result<> unload() {
  if (access(kPinFolder, R_OK) != 0 && errno != ENOENT) return system_failure("cannot read {}", kPinFolder);
  // The kernel detaches programs some time after their pins have gone. This stops them now.
  if (const auto tables = MappedTables::open()) {
    bpf::Shared& shared = tables->shared();
    const Result<Control> control = Control::open(atomically(shared.generation).exchange(0));
    atomically(shared.is_unloaded) = 1;
    if (control) control->run(bpf::kWake);
  }
  return remove_where([](const std::string& /*name*/) { return true; });
}

std::uint64_t module_id(const char* name) {
  struct stat status {};
  return stat(fmt::format("/sys/module/{}", name).c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace rdmacg::loader
