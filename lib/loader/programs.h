// One set of the kernel programs. Unless it has been pinned, it leaves the kernel when it is destroyed.
#pragma once

#include <map>

#include "loader/mapped_tables.h"

struct bpf_link;
struct bpf_object;

namespace rdmacg::loader {

// An LSM program is never called unless `bpf` is among the kernel's security modules. fmod_ret works without.
enum class Gates { lsm, fmod_ret };

class Programs {
 public:
  // It uses the pinned tables, and makes them if there are none.
  static Result<Programs> load(Gates gates);

  [[nodiscard]] bpf::Constants& constants() const { return *static_cast<bpf::Constants*>(constants_.get()); }
  [[nodiscard]] Control runner(const char* program) const;

  // Attaching a program to a function replaces what was attached in that role.
  Result<> hook(const std::string& role, const char* program, const char* function);
  bool hook_if_present(const char* program, const char* function);
  void unhook(const std::string& role) { links_.erase("hook-" + role); }
  Result<> watch_cgroups();
  // One copy of each, for the trial.
  Result<> attach_gates();

  // The hooks stay attached. The gates do not: that is for attach_gates() in pins.h.
  Result<> pin_in(const std::string& folder);

 private:
  struct Close {
    void operator()(bpf_object* object) const;
    void operator()(bpf_link* link) const;
  };
  using Link = std::unique_ptr<bpf_link, Close>;

  [[nodiscard]] int fd_of(const std::string& program) const;

  std::unique_ptr<bpf_object, Close> object_;
  std::vector<std::string> gates_;
  Mapping constants_;
  std::map<std::string, Link> links_;
  std::vector<Fd> gate_links_;
};

// Of a field in a struct of a loaded module. Empty if the module has no BTF, or no such field.
std::optional<std::uint32_t> offset_in_module(const char* module, const char* type, std::string_view field);

}  // namespace rdmacg::loader
