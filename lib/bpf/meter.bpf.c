// The kernel meter's programs; docs/kernel-meter.md explains them. lib/loader chooses what each is attached to.
#include "bpf/gate.h"
#include "bpf/outside.h"

// The kernel lets only programs under the GPL read its memory.
char licence[] SEC("license") = "Dual MIT/GPL";

static const __u32 kVerbsIoctl = 0xc0181b01;

// The gates. They run in every ioctl, read and write on the node, so each first looks at what is in a register.

INLINE bool is_uverbs(const struct file* file) { return (__u64)file->f_op->write == constants.uverbs_write; }

INLINE struct Entry entry_of(const struct task_struct* current, const struct file* file, __u64 argument) {
  const __u64 thread = thread_of(current);
  return (struct Entry){{(__u64)file, (__u64)file->private_data, (__u64)current, thread >> 32}, thread, argument};
}

// The verifier must see that the result is 0 or an errno.
INLINE int result_of(int verdict) {
  keep_as_written(verdict);
  return verdict == kAdmit ? kAdmit : verdict == kUnsupported ? kUnsupported : kRefuse;
}

INLINE int gate_ioctl(__u64* arguments, __u32 gate, bool may_sleep) {
  const struct file* file = (void*)arguments[0];
  if ((__u32)arguments[1] != kVerbsIoctl || !is_uverbs(file)) return kAdmit;
  struct task_struct* current = current_task();
  struct Entry entry = entry_of(current, file, arguments[2]);
  if (!must_judge(&entry, gate)) return kAdmit;
  decode(&entry.command, entry.argument, false);
  // Swapping and NUMA balancing take pages away, and only this gate can wait for them.
  for (int tries = 0; may_sleep && entry.command.unread.bits && tries < 3; ++tries) {
    __u8 byte;
    bpf_copy_from_user(&byte, 1, (void*)(entry.command.unread.bits & ~1ULL));
    bpf_copy_from_user(&byte, 1, (void*)(entry.command.unread.bits + 46));
    decode(&entry.command, entry.argument, false);
  }
  return result_of(judge(&entry, current, gate));
}

INLINE int gate_write(__u64* arguments, __u32 gate) {
  const __u32 kMayWrite = 2;
  if (!(arguments[1] & kMayWrite)) return kAdmit;
  const struct file* file = (void*)arguments[0];
  if (!is_uverbs(file)) return kAdmit;
  struct task_struct* current = current_task();
  struct Entry entry = entry_of(current, file, write_buffer(current, (struct pt_regs*)bpf_task_pt_regs(current)));
  if (!must_judge(&entry, gate)) return kAdmit;
  decode(&entry.command, entry.argument, true);
  return result_of(judge(&entry, current, gate));
}

SEC("lsm.s/file_ioctl") int lsm_ioctl(__u64* arguments) { return gate_ioctl(arguments, 1, true); }
SEC("lsm/file_ioctl_compat") int lsm_compat(__u64* arguments) { return gate_ioctl(arguments, 1, false); }
SEC("lsm/file_permission") int lsm_write(__u64* arguments) { return gate_write(arguments, 1); }

// The kernel skips one of these on a CPU where a thread was preempted inside it. A thread is inside one copy at most,
// so a command goes unjudged only while as many threads of one CPU are stopped there as there are copies.
// Each is a whole program. Newer kernels can give a program one stack for each CPU, so the copies must not tail-call
// one.
#define GATE(name, hook, copy, ...) \
  SEC("fmod_ret/" hook) int fmod_##name##_##copy(__u64* arguments) { return __VA_ARGS__; }
#define COPY(copy) GATE(ioctl, "security_file_ioctl", copy, gate_ioctl(arguments, 1 << copy, false))
// libibverbs sends nothing by write unless it was built to, and each copy adds to every read and write on the node.
#define COPY_OF_ALL(copy)                                                                   \
  COPY(copy)                                                                                \
  GATE(compat, "security_file_ioctl_compat", copy, gate_ioctl(arguments, 1 << copy, false)) \
  GATE(write, "security_file_permission", copy, gate_write(arguments, 1 << copy))

// A function takes 38 such programs, and an upgrade has two sets attached.
// clang-format off
COPY_OF_ALL(0); COPY_OF_ALL(1); COPY_OF_ALL(2); COPY_OF_ALL(3);
COPY(4); COPY(5); COPY(6); COPY(7); COPY(8); COPY(9); COPY(10); COPY(11); COPY(12); COPY(13); COPY(14); COPY(15);
// clang-format on

// The hooks that count. They are kprobes because the kernel skips an fentry program on a CPU where a thread
// was preempted inside it.

INLINE bool is_counting(__u64 thread) { return is_in_charge(thread) && constants.layout.is_known; }

INLINE int on_entry(__u64 file, __u64 argument, bool by_write) {
  struct task_struct* current = current_task();
  const __u64 thread = thread_of(current);
  if (is_counting(thread)) {
    enter(current, file, argument, by_write);
  } else if (!constants.layout.is_known && is_trial(thread)) {
    constants.seen_ufile = (__u64)READ((struct file*)file, private_data);
    constants.uverbs_write = (__u64)READ((struct file*)file, f_op, write);
  }
  return 0;
}

SEC("kprobe") int on_ioctl(struct pt_regs* probed) {
  return (__u32)probed->ARGUMENT_2 == kVerbsIoctl ? on_entry(probed->ARGUMENT_1, probed->ARGUMENT_3, false) : 0;
}

SEC("kprobe") int on_write(struct pt_regs* probed) { return on_entry(probed->ARGUMENT_1, probed->ARGUMENT_2, true); }

SEC("kretprobe") int on_return(struct pt_regs* probed) {
  const __u64 thread = bpf_get_current_pid_tgid();
  if (is_in_charge(thread)) leave(thread, probed->RESULT);
  return 0;
}

INLINE struct Call* own_call(void) {
  const __u64 thread = bpf_get_current_pid_tgid();
  return is_in_charge(thread) ? current_call(thread) : 0;
}

SEC("kprobe") int on_pin(struct pt_regs* probed) {
  const __s64 bytes = whole_pages(probed->ARGUMENT_2, probed->ARGUMENT_3);
  if (!constants.layout.is_known && is_trial(bpf_get_current_pid_tgid())) constants.seen_pinned = bytes;
  struct Call* call = own_call();
  if (call) call->all_pinned += call->pinned = bytes;
  return 0;
}

// A vendor's stack turns to this for a range that is not host memory.
SEC("kprobe") int on_peer(struct pt_regs* probed) {
  struct Call* call = own_call();
  if (call) call->pinned = kPeerMemory;
  return 0;
}

SEC("kprobe") int on_reregister(struct pt_regs* probed) {
  struct Call* call = own_call();
  if (call) note_reregistering(call);
  return 0;
}

// Only the driver knows a QP's state, and it names that to the kernel's check of the transition.
SEC("kprobe") int on_transition(struct pt_regs* probed) {
  struct Call* call = own_call();
  if (call) call->transition = (__u8)probed->ARGUMENT_3 << 8 | (__u8)probed->ARGUMENT_1;
  return 0;
}

// These two see mlx5's firmware commands. Its tracepoint would too, but then mlx5_core could not be unloaded.
SEC("kprobe") int on_firmware(struct pt_regs* probed) {
  struct Call* call = own_call();
  if (!call) return 0;
  call->firmware_command = probed->ARGUMENT_2;
  call->firmware_reply = probed->ARGUMENT_4;
  return 0;
}

SEC("kretprobe") int on_firmware_reply(struct pt_regs* probed) {
  struct Call* call = own_call();
  if (call) note_firmware_reply(call, probed->RESULT);
  return 0;
}

SEC("kprobe") int on_commit(struct pt_regs* probed) {
  const struct task_struct* current = current_task();
  if (!is_in_charge(thread_of(current))) return 0;
  if (constants.layout.is_known) {
    count_created(current, probed->ARGUMENT_1);
  } else {
    constants.seen_object = probed->ARGUMENT_1;
  }
  return 0;
}

SEC("kprobe") int on_destroying(struct pt_regs* probed) {
  const __u64 thread = bpf_get_current_pid_tgid();
  const __u64 object = probed->ARGUMENT_1;
  if (!is_counting(thread)) return 0;
  // Any reason but 0 is the end of its context, or a create that is being undone.
  if ((__u32)probed->ARGUMENT_2 == 0) {
    note_destroying(thread, object);
  } else {
    note_swept_away(object);
  }
  return 0;
}

SEC("kprobe") int on_destroyed(struct pt_regs* probed) {
  const __u64 thread = bpf_get_current_pid_tgid();
  if (is_counting(thread)) count_destroyed(thread, probed->ARGUMENT_1);
  return 0;
}

// The last close of a file, or the removal of its device.
SEC("kprobe") int on_end(struct pt_regs* probed) {
  const __u32 kDriverRemove = 2;
  const __u32 slot = find_account(probed->ARGUMENT_1, 0);
  if ((__u32)probed->ARGUMENT_2 == kDriverRemove) {
    report_breach(slot, kDeviceLost, &(struct Breach){0, kContexts}, 0);
  } else {
    tell_of_closing(slot);
  }
  end_account(slot);
  put_account(slot);
  return 0;
}

SEC("raw_tp/cgroup_rmdir") int on_rmdir(struct bpf_raw_tracepoint_args* traced) {
  const struct cgroup* cgroup = (void*)traced->args[0];
  if (constants.generation != shared.generation || READ(cgroup, root, hierarchy_id) != shared.hierarchy) return 0;
  end_cgroup(READ(cgroup, kn, id));
  free_dropped();
  return 0;
}

// The hooks that only explain. The meter goes on without any that this kernel lacks.

INLINE bool is_explaining(void) { return constants.generation == shared.generation; }

// Any layer can refuse an open, so only the system call's result shows them all.
INLINE int after_lookup(__u64* arguments) {
  const struct pt_regs* registers = (void*)arguments[0];
  const __s64 result = arguments[1];
  if (result < 0 && is_explaining()) note_failed_open(registers->ARGUMENT_2, -result);
  return 0;
}

SEC("fexit/" SYSTEM_CALL("openat")) int after_open(__u64* arguments) { return after_lookup(arguments); }
// libibverbs leaves a device out of its list if this fails, and then never tries to open it.
SEC("fexit/" SYSTEM_CALL("newfstatat")) int after_stat(__u64* arguments) { return after_lookup(arguments); }

SEC("fexit/" SYSTEM_CALL("madvise")) int after_advice(__u64* arguments) {
  const __u32 kDontFork = 10;
  const struct pt_regs* registers = (void*)arguments[0];
  const __s64 result = arguments[1];
  if (result < 0 && (__u32)registers->ARGUMENT_3 == kDontFork && is_explaining())
    note_failed_advice(bpf_get_current_pid_tgid(), registers->ARGUMENT_1, registers->ARGUMENT_2, -result);
  return 0;
}

// Threads wait for events inside ucma_write, and would use up a kretprobe there. So this repeats its one check of its
// own, and each command has a kretprobe.
SEC("kprobe") int on_cm_write(struct pt_regs* probed) {
  if (READ((struct file*)probed->ARGUMENT_1, f_cred) != current_task()->cred && is_explaining())
    note_failed_cm_command(0, EACCES);
  return 0;
}

SEC("kretprobe") int on_cm_result(struct pt_regs* probed) {
  struct task_struct* current = current_task();
  const int result = probed->RESULT;
  if (result < 0 && is_explaining())
    note_failed_cm_command(write_buffer(current, (struct pt_regs*)bpf_task_pt_regs(current)), -result);
  return 0;
}

SEC("kprobe") int on_cm_use(struct pt_regs* probed) {
  if (is_explaining()) note_id_owner(probed->ARGUMENT_1);
  return 0;
}

SEC("kprobe") int on_cm_event(struct pt_regs* probed) {
  if (is_explaining()) note_cm_event(probed->ARGUMENT_1, probed->ARGUMENT_2);
  return 0;
}

SEC("kprobe") int on_port_event(struct pt_regs* probed) {
  return is_explaining() ? send_news(begin_news(kPortChanged, 0)) : 0;
}

// The scan. It adopts the contexts that no hook has met, and finds a process that has each.

INLINE int scan(struct Holding* holding) {
  if (constants.generation != shared.generation) return 0;
  holding->ufile = (__u64)READ((struct file*)holding->file, private_data);
  if (context_of(holding->ufile) == 0 || is_exempt(holding)) return 0;
  // A context that is being opened is counted by its own call.
  __u32 slot = find_account(holding->ufile, 0);
  struct Account* account = account_at(slot);
  if (!account || account->running == 0) {
    put_account(slot);
    account = account_at(slot = get_account(holding));
  }
  if (!account) return 0;
  if (swap(account->scan, shared.scan) != shared.scan || holding->pid == account->opener) {
    account->holder = holding->pid;
  }
  return put_account(slot);
}

INLINE int scan_file(const struct task_struct* task, const struct file* file) {
  if (!task || !file || !is_uverbs(file)) return 0;
  struct Holding holding = {.file = (__u64)file, .task = (__u64)task, .pid = task->tgid};
  scan(&holding);
  return 0;
}

SEC("iter/task_file") int scan_files(struct bpf_iter__task_file* each) { return scan_file(each->task, each->file); }

// A queue's mapping keeps a context whose descriptors have been closed.
SEC("iter/task_vma") int scan_mappings(struct bpf_iter__task_vma* each) {
  const struct vm_area_struct* mapping = each->vma;
  return mapping ? scan_file(each->task, mapping->vm_file) : 0;
}

SEC("syscall") int control(struct Request* request) {
  switch (request->operation) {
    case kIdentify:
      request->out[0] = bpf_get_current_pid_tgid() >> 32;
      request->out[1] = READ(TASK(bpf_get_current_task()), group_leader, start_time);
      break;
    case kWake:
      wake_daemon();
      break;
    case kMakeCounter: {
      const struct Seed seed = {.key = {request->in[0], request->in[1]},
                                .parent = request->in[2],
                                .preset = request->in[2] >= kIsWhole ? kWholePreset : kNoPreset};
      const __u32 slot = get_counter(&seed, &shared.requested);
      put_counter(slot);
      request->out[0] = slot;
      break;
    }
    case kFreeCounter:
      request->out[0] = free_counter(request->in[0], kDaemonsRef + 1) || free_counter(request->in[0], 1);
      free_dropped();
      break;
    case kFreeReport:
      request->out[0] = free_report(request->in[0], request->in[1]);
      break;
    case kEndAccount:
      if (!hold_account(request->in[0])) break;
      end_account(request->in[0]);
      put_account(request->in[0]);
      break;
    case kSweep:
      sweep();
      break;
    case kRecount: {
      struct Review review = {.first = request->in[0], .end = request->in[0] + request->in[1]};
      loop(review_account, &review);
      break;
    }
    case kSettlePart:
      settle_parts(request->in[0]);
      break;
    case kDecode: {
      struct Command command = {};
      decode(&command, request->in[0], request->in[1]);
      request->command = command;
      break;
    }
  }
  return 0;
}

// Reads a word of the kernel's memory, or an entry of an xarray there. It is never pinned, so only the loader has it.
SEC("syscall") int peek(struct Request* request) {
  request->out[0] = request->operation ? object_at(request->in[0], request->in[1]) : word_at(request->in[0]);
  return 0;
}
