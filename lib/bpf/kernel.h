// What the programs read of the kernel proper. libbpf fits these fields to the running kernel's BTF.
#pragma once

#include <linux/bpf.h>
#include <linux/errno.h>
#include <stdbool.h>
// They need linux/bpf.h first.
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct list_head {
  struct list_head* next;
};
struct kernfs_iattrs {
  struct {
    __u32 val;
  } ia_uid;
  struct {
    __u32 val;
  } ia_gid;
};
struct kernfs_node {
  const char* name;
  __u64 id;
  unsigned short mode;
  struct kernfs_iattrs* iattr;
};
struct cgroup_root {
  int hierarchy_id;
};
struct cgroup {
  int level;
  struct kernfs_node* kn;
  struct cgroup_root* root;
  struct cgroup* ancestors[0];
};
struct cgrp_cset_link {
  struct cgroup* cgrp;
  struct list_head cgrp_link;
};
struct css_set {
  struct cgroup* dfl_cgrp;
  struct list_head cgrp_links;
};
struct user_namespace {
  int level;
};
struct cred {
  struct {
    __u32 val;
  } euid;
  struct {
  } cap_effective;
  struct user_namespace* user_ns;
};
struct mm_struct {
  struct {
    __s64 counter;
  } pinned_vm;
};
struct rlimit {
  unsigned long rlim_cur;
  unsigned long rlim_max;
};
struct signal_struct {
  struct rlimit rlim[16];
};
struct thread_info {
  __u32 status;
  unsigned long flags;
};
struct task_struct {
  struct thread_info thread_info;
  int pid;
  int tgid;
  int exit_state;
  __u64 start_time;
  char comm[16];
  struct task_struct* group_leader;
  struct css_set* cgroups;
  const struct cred* cred;
  struct mm_struct* mm;
  struct signal_struct* signal;
};
struct kobject {
  struct kobject* parent;
  struct kernfs_node* sd;
};
struct cdev {
  struct kobject kobj;
};
struct inode {
  __u32 i_rdev;
  struct cdev* i_cdev;
};
struct file_operations {
  long (*write)(void);
};
struct dentry {
  struct {
    const unsigned char* name;
  } d_name;
};
struct file {
  struct {
    struct dentry* dentry;
  } f_path;
  const struct file_operations* f_op;
  struct inode* f_inode;
  void* private_data;
};
struct vm_area_struct {
  unsigned long vm_end;
  unsigned long vm_flags;
  struct file* vm_file;
};
struct xarray {
  void* xa_head;
};
struct xa_node {
  unsigned char shift;
  void* slots[64];
};
struct bpf_iter__task_file {
  struct task_struct* task;
  struct file* file;
};
struct bpf_iter__task_vma {
  struct task_struct* task;
  struct vm_area_struct* vma;
};
struct pt_regs {
  unsigned long ax, cx, dx, si, di, orig_ax, ip;  // x86-64
  __u64 regs[31], pc;                             // arm64
  __s32 syscallno;
};
#pragma clang attribute pop

// ARGUMENT_n are a probed function's. The others are a system call's, as the thread entered the kernel.
#if defined(__TARGET_ARCH_x86_64)
#define ARGUMENT_1 di
#define ARGUMENT_2 si
#define ARGUMENT_3 dx
#define RESULT ax
#define CALLER ip
static __always_inline __u64 write_buffer(struct task_struct* task, struct pt_regs* registers) {
  const __u32 kCompat = 2;  // TS_COMPAT
  if (task->thread_info.status & kCompat) return (__u32)registers->orig_ax == 4 ? (__u32)registers->cx : 0;
  return (__u32)registers->orig_ax == 1 ? registers->si : 0;
}
#elif defined(__TARGET_ARCH_aarch64)
#define ARGUMENT_1 regs[0]
#define ARGUMENT_2 regs[1]
#define ARGUMENT_3 regs[2]
#define RESULT regs[0]
#define CALLER pc
static __always_inline __u64 write_buffer(struct task_struct* task, struct pt_regs* registers) {
  const __u64 kCompat = 1 << 22;  // TIF_32BIT
  if (task->thread_info.flags & kCompat) return registers->syscallno == 4 ? (__u32)registers->regs[1] : 0;
  return registers->syscallno == 64 ? registers->regs[1] : 0;
}
#else
#error "the kernel meter knows the registers of x86-64 and arm64 only"
#endif

// Kernel addresses are kept as numbers, and read in a way that cannot fault. A bad one reads as 0.
static __always_inline __u64 word_at(__u64 address) {
  __u64 word;
  bpf_probe_read_kernel(&word, sizeof word, (void*)address);
  return word;
}

// Follows a chain of the kernel's pointers. The copy keeps libbpf from taking a struct of ours for the kernel's.
#define READ(start, ...)                     \
  ({                                         \
    const typeof(*(start))* from_ = (start); \
    BPF_CORE_READ(from_, __VA_ARGS__);       \
  })

static __always_inline void read_command(char* into, const struct task_struct* task) {
  const struct task_struct* leader = READ(task, group_leader);
  bpf_core_read_str(into, sizeof leader->comm, &leader->comm);
}

#define TASK(address) ((struct task_struct*)(address))
#define ONCE(field) (*(volatile typeof(field)*)&(field))
#define add(field, amount) (__sync_fetch_and_add(&(field), (amount)) + (amount))
#define swap(field, value) __sync_lock_test_and_set(&(field), (value))
#define swap_if(field, old, value) __sync_bool_compare_and_swap(&(field), (old), (value))

// An index that the verifier can see to be in range, whatever the compiler has proved and optimised away.
static __always_inline __u64 below(__u64 index, const __u64 end) {
  asm volatile("" : "+r"(index));
  if (index >= end) index = 0;
  asm volatile("" : "+r"(index));
  return index;
}

// The verifier checks such a function once, and not at each call. It takes numbers and pointers to structs,
// must check those for null, and returns an int. Calls nest 8 deep at most, callbacks included, in 512 bytes of stack.
#define FUNCTION __noinline int

// Before Linux 6.8, the verifier can take a number in a callback's state for a constant, and then removes the code for
// its other values. Copying the state onto itself makes it forget them.
#define obscure(state) bpf_probe_read_kernel(state, sizeof *(state), state)
#define loop(times, callback, state) (obscure(state), bpf_loop(times, callback, state, 0), obscure(state))
