#include "loader/programs.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <sys/utsname.h>

#include "base/text.h"
#include "loader/pins.h"

namespace rdmacg::loader {
namespace {

using Btf = std::unique_ptr<btf, void (*)(btf*)>;

Btf kernel_btf() { return {btf__load_vmlinux_btf(), btf__free}; }

// Before this hook existed, the kernel called the ordinary one for 32-bit programs too.
bool has_compat_hook(const Btf& kernel) {
  return btf__find_by_name_kind(kernel.get(), "security_file_ioctl_compat", BTF_KIND_FUNC) > 0;
}

bool takes_registers(const Btf& kernel, const char* system_call) {
  const int id = btf__find_by_name_kind(kernel.get(), system_call, BTF_KIND_FUNC);
  return id > 0 && btf_vlen(btf__type_by_id(kernel.get(), btf__type_by_id(kernel.get(), id)->type)) == 1;
}

// Without this allocator, a map that grows inside a kprobe can deadlock, and the kernel logs a warning for one.
bool can_grow_maps(const Btf& kernel) {
  return btf__find_by_name_kind(kernel.get(), "bpf_mem_alloc", BTF_KIND_STRUCT) > 0;
}

// Whichever mode it is in now, since that can be changed while it runs.
bool can_preempt_itself() {
  utsname names{};
  return uname(&names) != 0 || contains(&names.version[0], "PREEMPT");
}

}  // namespace

// Only the descriptor is closed, so that a pinned link stays attached.
void Programs::Close::operator()(bpf_link* link) const {
  const Fd fd(bpf_link__fd(link));
  bpf_link__disconnect(link);
  bpf_link__destroy(link);
}

Result<Programs> Programs::load(Gates gates) {
  const Btf kernel = kernel_btf();
  if (!kernel) return failure("this kernel has no BTF (CONFIG_DEBUG_INFO_BTF)");
  Programs loaded;
  loaded.skeleton_.reset(meter_bpf__open());
  if (!loaded.skeleton_) return system_failure("libbpf cannot read the programs");
  bpf_object* object = loaded.skeleton_->obj;

  for (bpf_program* each = nullptr; (each = bpf_object__next_program(object, each)) != nullptr;) {
    const std::string name = bpf_program__name(each);
    if (const std::string_view section = bpf_program__section_name(each); section.starts_with("fexit/"))
      bpf_program__set_autoload(each, gates != Gates::none && takes_registers(kernel, section.substr(6).data()));
    if (!name.starts_with("lsm_") && !name.starts_with("fmod_")) continue;
    const bool is_wanted = gates != Gates::none && name.starts_with("lsm_") == (gates == Gates::lsm) &&
                           (!contains(name, "compat") || has_compat_hook(kernel)) &&
                           (gates == Gates::lsm || name.ends_with("_0") || can_preempt_itself());
    bpf_program__set_autoload(each, is_wanted);
    if (is_wanted) loaded.gates_.push_back(each);
  }
  const auto& maps = loaded.skeleton_->maps;
  for (bpf_map* each = nullptr; (each = bpf_object__next_map(object, each)) != nullptr;) {
    const std::string name = bpf_map__name(each);
    if (bpf_map__is_internal(each) && each != maps.data_shared && each != maps.bss) continue;
    bpf_map__set_pin_path(each, fmt::format("{}/{}", tables_folder(), name.substr(name.rfind('.') + 1)).c_str());
  }
  if (!can_grow_maps(kernel)) bpf_map__set_map_flags(maps.records, 0);
  // Each CPU sets aside 128 entries of such a map, and evicts live ones to get them.
  bpf_map__set_max_entries(maps.id_owners, bpf_map__max_entries(maps.id_owners) + 128 * libbpf_num_possible_cpus());
  if (meter_bpf__load(loaded.skeleton_.get()) != 0) return system_failure("the kernel does not take the programs");
  return loaded;
}

Control Programs::runner(Program program) const { return Control(Fd(dup(bpf_program__fd(skeleton_->progs.*program)))); }

Result<> Programs::hook(const std::string& role, Program program, const char* function) {
  const bpf_program* probe = skeleton_->progs.*program;
  Link link(
      bpf_program__attach_kprobe(probe, std::string_view(bpf_program__section_name(probe)) == "kretprobe", function));
  if (!link) return system_failure("cannot put a kprobe on {}", function);
  links_["hook-" + role] = std::move(link);
  return {};
}

bool Programs::hook_if_present(Program program, const char* function) {
  const libbpf_print_fn_t printer = libbpf_set_print(nullptr);
  const bool is_hooked =
      hook(fmt::format("{}-{}", bpf_program__name(skeleton_->progs.*program), function), program, function).has_value();
  libbpf_set_print(printer);
  return is_hooked;
}

Result<> Programs::watch_cgroups() {
  Link link(bpf_program__attach(skeleton_->progs.on_rmdir));
  if (!link) return system_failure("cannot attach to the tracepoint cgroup_rmdir");
  links_["hook-rmdir"] = std::move(link);
  return {};
}

void Programs::watch_system_calls() {
  for (const bpf_program* each :
       {skeleton_->progs.after_open, skeleton_->progs.after_stat, skeleton_->progs.after_advice}) {
    if (Link link{bpf_program__autoload(each) ? bpf_program__attach(each) : nullptr})
      links_[fmt::format("hook-{}", bpf_program__name(each))] = std::move(link);
  }
}

Result<> Programs::attach_gates() {
  for (const bpf_program* gate : gates_) {
    const std::string_view name = bpf_program__name(gate);
    if (name.starts_with("fmod_") && !name.ends_with("_0")) continue;
    if (!gate_links_.emplace_back(bpf_raw_tracepoint_open(nullptr, bpf_program__fd(gate)))) {
      return system_failure("cannot attach {}", name);
    }
  }
  return {};
}

Result<> Programs::pin_in(const std::string& folder) {
  gate_links_.clear();
  for (const bpf_program* scan : {skeleton_->progs.scan_files, skeleton_->progs.scan_mappings}) {
    const char* name = bpf_program__name(scan);
    links_[name].reset(bpf_program__attach_iter(scan, nullptr));
    if (!links_[name]) return system_failure("cannot attach {}", name);
  }
  std::map<std::string, int> files{{"control", bpf_program__fd(skeleton_->progs.control)}};
  for (const auto& [name, link] : links_) files[name] = bpf_link__fd(link.get());
  for (const bpf_program* gate : gates_)
    files[std::string(kGatePrefix) + bpf_program__name(gate)] = bpf_program__fd(gate);
  for (const auto& [name, fd] : files) {
    if (Result<> done = pin(fd, fmt::format("{}/{}", folder, name)); !done) return done;
  }
  return {};
}

}  // namespace rdmacg::loader
