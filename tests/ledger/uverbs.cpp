#include "tests/ledger/uverbs.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <algorithm>
#include <utility>

#include "loader/command_map.h"

using Hook = int(rdmacg::test::kernel::pt_regs*);

extern "C" {
extern rdmacg::bpf::Constants constants;
extern Map rules;
void clear_near_calls();
Hook on_ioctl, on_return, on_pin, on_reregister, on_commit, on_destroying, on_destroyed, on_end;
int lsm_ioctl(__u64* arguments);
int scan_files(rdmacg::test::kernel::bpf_iter__task_file* each);
int on_rmdir(__u64* arguments);
int control(rdmacg::bpf::Request* request);
}

namespace rdmacg::test {
namespace {

__u64 address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

struct Kind {
  bpf::Key key;
  __u32 type;
  __u32 create;
  __u32 destroy;
};

constexpr std::array kKinds{Kind{bpf::kPd, UVERBS_OBJECT_PD, IB_USER_VERBS_CMD_ALLOC_PD, IB_USER_VERBS_CMD_DEALLOC_PD},
                            Kind{bpf::kAh, UVERBS_OBJECT_AH, IB_USER_VERBS_CMD_CREATE_AH, IB_USER_VERBS_CMD_DESTROY_AH},
                            Kind{bpf::kMr, UVERBS_OBJECT_MR, IB_USER_VERBS_CMD_REG_MR, IB_USER_VERBS_CMD_DEREG_MR}};

const Kind& kind_of(bpf::Key key) { return *std::ranges::find(kKinds, key, &Kind::key); }

// A command of write() in an ioctl, as libibverbs sends it.
struct Command {
  std::array<__u16, sizeof(ib_uverbs_ioctl_hdr) / 2> header{0, 0, 0, 2};
  ib_uverbs_attr number{.attr_id = UVERBS_ATTR_WRITE_CMD, .len = 8};
  ib_uverbs_attr request{.attr_id = UVERBS_ATTR_CORE_IN, .len = 48};
  std::array<__u64, 6> body{};

  void write(const Verb& verb) {
    const __u64 access = verb.on_demand ? 0x40 : 0;
    const __u64 length = verb.bytes;
    const __u64 range_and_access = __u64{5} << 32;
    request.data = address_of(&body);
    switch (verb.kind) {
      case Verb::query:
        number.data = IB_USER_VERBS_CMD_QUERY_PORT;
        break;
      case Verb::open:
        number.data = IB_USER_VERBS_CMD_GET_CONTEXT;
        break;
      case Verb::create:
        number.data = kind_of(verb.key).create;
        body = {0, kPage, length, 0, access << 32};
        break;
      case Verb::reregister:
        number.data = IB_USER_VERBS_CMD_REREG_MR;
        body = {0, range_and_access | verb.object->handle, kPage, length, 0, access << 32};
        break;
      case Verb::destroy:
        number.data = kind_of(verb.key).destroy;
    }
  }
};

// Each '/' of a path leads one state further, so a cgroup's outcome is its level. A job is a workload.
void write_rules(const std::array<Sizes, kLevels>& limits, bpf::Rules& into) {
  bpf::Presets& presets = into.presets[0];
  presets.symbols = into.symbols = 2;
  into.columns = into.symbol_of[__u8{'/'}] = presets.symbol_of[__u8{'/'}] = 1;
  presets.preset_of[2] = bpf::kWholePreset;
  for (__u16 state = 0; state <= kLevels; ++state) {
    into.outcome_of[state] = state;
    std::ranges::fill(into.templates[state].enforced, bpf::kNoLimit);
    std::ranges::fill(into.templates[state].observed, bpf::kNoLimit);
    if (state == 0) continue;
    std::ranges::copy(limits.at(state - 1), &into.templates[state].enforced[0]);
    into.next[2 * state] = presets.next[2 * state] = state;
    into.next[2 * state + 1] = presets.next[2 * state + 1] = state + 1;
  }
}

template <typename T>
T& take_or_add(std::vector<T*>& free, std::deque<T>& all) {
  if (free.empty()) return all.emplace_back();
  T& last = *free.back();
  free.pop_back();
  return last = {};
}

}  // namespace

Uverbs::Uverbs(const std::array<Sizes, kLevels>& limits) {
  static const bpf::CommandTable kTable = loader::command_map();
  clear_near_calls();
  shared = {.generation = 1, .root_cgroup = 1};
  constants = {.generation = 1,
               .page_bytes = kPage,
               .layout = {.is_known = 1,
                          .object_file = offsetof(Object, file),
                          .object_body = offsetof(Object, body),
                          .object_type = offsetof(Object, type),
                          .file_handles = offsetof(File, handles),
                          .file_context = offsetof(File, context),
                          .mr_length = offsetof(Object, length),
                          .mr_address = offsetof(Object, address)},
               .table = kTable};
  write_rules(limits, *static_cast<bpf::Rules*>(value_in(&rules, 0)));
}

Cgroup& Uverbs::add_cgroup(Cgroup* parent) {
  Cgroup& made = cgroups_.emplace_back(Cgroup{parent, parent == nullptr ? 0 : parent->level + 1});
  made.name = std::to_string(cgroups_.size());
  made.folder = {.name = made.name.c_str(), .id = cgroups_.size(), .mode = 0755};
  made.cgroup = {
      {&made.cgroup, parent == nullptr ? nullptr : &parent->cgroup.self}, made.level, &made.folder, &hierarchy_};
  made.set.dfl_cgrp = &made.cgroup;
  return made;
}

Task& Uverbs::add_task(int id, Cgroup& cgroup) {
  Task& task = tasks_.emplace_back();
  task.pid = task.tgid = id;
  task.start_time = 1;
  task.group_leader = &task;
  task.cgroups = &cgroup.set;
  task.cred = &credentials_;
  task.mm = &memory_;
  task.signal = &signals_;
  return task;
}

File& Uverbs::open_file() {
  File& made = take_or_add(free_files_, files_);
  made.handles.xa_head = reinterpret_cast<char*>(&made.table) + 2;
  made.file = {.f_op = &operations_, .f_inode = &inode_, .private_data = &made};
  return made;
}

int Uverbs::run(const std::function<int()>& program) {
  ++program_steps_;
  ++programs_running_;
  const int result = program();
  --programs_running_;
  ++program_steps_;
  return result;
}

void Uverbs::hook(Hook* program, __u64 first, __u64 second, __u64 third) {
  kernel::pt_regs probed{.ax = first, .dx = third, .si = second, .di = first};
  if (one_in(skips)) {
    skipping_.insert(bpf_get_current_task_btf());
  } else {
    run([&] { return program(&probed); });
  }
  if (one_in(3)) yield();
}

Object& Uverbs::allocate(File& file, const Verb& verb) {
  Object& object = take_or_add(free_objects_, objects_);
  object = {.file = &file, .type = &kind_of(verb.key).type, .body = &object};
  if (verb.key == bpf::kMr) pin(object, verb);
  return object;
}

void Uverbs::pin(Object& object, const Verb& verb) {
  if (!verb.on_demand) hook(on_pin, 0, kPage, verb.bytes);
  object.address = kPage;
  object.length = verb.bytes;
  object.pinned = verb.on_demand ? 0 : verb.bytes;
}

// The hook is at the start of the function that makes the handle visible.
void Uverbs::commit(Object& object) {
  hook(on_commit, address_of(&object));
  object.file->table.slots[object.handle] = &object;
}

void Uverbs::destroy(Object& object, const std::function<void()>& before_release) {
  hook(on_destroying, address_of(&object));
  object.body = nullptr;
  before_release();
  hook(on_destroyed, address_of(&object));
  object.file->table.slots[object.handle] = nullptr;
  free_objects_.push_back(&object);
}

void Uverbs::execute(File& file, const Verb& verb, const std::function<void(Object*)>& on_change) {
  if (verb.kind == Verb::open) {
    // A context's address is used again too, but seldom together with its file's.
    file.context = reinterpret_cast<void*>(++contexts_ * kPage);
  } else if (verb.kind == Verb::create) {
    Object& made = allocate(file, verb);
    made.handle = static_cast<__u32>(std::ranges::find(file.is_taken, false) - file.is_taken.begin());
    file.is_taken.at(made.handle) = true;
    commit(made);
    on_change(&made);
  } else if (verb.kind == Verb::destroy) {
    const __u32 handle = verb.object->handle;
    destroy(*verb.object, [&] { on_change(nullptr); });
    file.is_taken.at(handle) = false;
  } else if (verb.kind == Verb::reregister) {
    hook(on_reregister, 0);
    // A driver may change the MR in place, or give its handle to a new one.
    Object* mr = verb.object;
    if (!verb.on_demand && one_in(2)) {
      pin(*mr, verb);
    } else {
      mr = &allocate(file, verb);
      mr->handle = verb.object->handle;
      destroy(*verb.object, [] {});
      commit(*mr);
    }
    on_change(mr);
  }
}

int Uverbs::ioctl(Task& task, File& file, const Verb& verb, const Verb& shown,
                  const std::function<void(Object*)>& on_change) {
  Command command;
  command.write(shown);
  task.registers = {.ax = static_cast<unsigned long>(-ENOSYS), .si = RDMA_VERBS_IOCTL};
  std::array<__u64, 3> arguments{address_of(&file.file), RDMA_VERBS_IOCTL, address_of(&command)};
  const unsigned long alone_until = programs_running_ == 0 && skipping_.empty() ? program_steps_ + 2 : 0;
  int error = has_gates ? -run([&] { return lsm_ioctl(arguments.data()); }) : 0;
  was_gate_alone = program_steps_ == alone_until && skipping_.empty();
  if (error == 0) {
    command.write(verb);
    hook(on_ioctl, arguments[0], arguments[1], arguments[2]);
    if (one_in(failures)) error = EINVAL;
    if (error == 0) execute(file, verb, on_change);
    hook(on_return, -error);
  }
  task.registers.ax = -error;
  skipping_.erase(&task);
  return error;
}

void Uverbs::close(File& file) {
  constexpr int kRemoveClose = 1;
  hook(on_end, address_of(&file));
  for (void* object : file.table.slots) {
    if (object != nullptr) hook(on_destroying, address_of(object), kRemoveClose);
  }
  file.context = nullptr;
  for (void*& object : file.table.slots) {
    if (object != nullptr) free_objects_.push_back(static_cast<Object*>(std::exchange(object, nullptr)));
  }
  skipping_.erase(bpf_get_current_task_btf());
  // With no gate, nothing tells a file from an earlier one at its address whose opening and end were both skipped.
  if (has_gates || skips == 0) free_files_.push_back(&file);
}

void Uverbs::scan(Task& holder, File& file) {
  kernel::bpf_iter__task_file each{&holder, &file.file};
  run([&] { return scan_files(&each); });
}

void Uverbs::remove(Cgroup& cgroup) {
  __u64 argument = address_of(cgroup.set.dfl_cgrp);
  run([&] { return on_rmdir(&argument); });
}

__u64 Uverbs::control(bpf::Operation operation, __u64 first, __u64 second) {
  bpf::Request request{operation, {first, second}};
  run([&] { return ::control(&request); });
  return request.out[0];
}

}  // namespace rdmacg::test
