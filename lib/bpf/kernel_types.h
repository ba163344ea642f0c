// The fields that the programs read of the kernel proper. libbpf fits them to the running kernel's BTF.
#pragma once

#include <linux/types.h>

#ifdef __bpf__
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
#endif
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
struct cgroup_subsys_state {
  struct cgroup* cgroup;
  struct cgroup_subsys_state* parent;
};
struct cgroup {
  struct cgroup_subsys_state self;
  int level;
  struct kernfs_node* kn;
  struct cgroup_root* root;
  struct cgroup_subsys_state* subsys[1];  // the first is the cpuset's
};
struct cpumask {
  unsigned long bits[1];
};
struct cpuset {
  struct cpumask* cpus_allowed;
};
// Without CONFIG_CPUMASK_OFFSTACK.
struct cpuset___in_place {
  struct cpumask cpus_allowed[1];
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
    __u64 val;
  } cap_effective;
  struct user_namespace* user_ns;
};
struct rb_node {
  struct rb_node* rb_right;
  struct rb_node* rb_left;
};
struct mm_struct {
  struct {
    struct rb_node* rb_node;
  } mm_rb;  // before Linux 6.1, as is vm_rb
  struct {
    struct {
      __s64 counter;
    } count;
  } mmap_lock;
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
struct net {
  struct {
    unsigned int inum;
  } ns;
};
struct nsproxy {
  struct net* net_ns;
};
struct task_struct {
  struct thread_info thread_info;
  unsigned int flags;
  int exit_code;
  int pid;
  int tgid;
  int exit_state;
  __u64 start_time;
  char comm[16];
  struct task_struct* group_leader;
  struct task_struct* real_parent;
  struct css_set* cgroups;
  const struct cred* cred;
  struct mm_struct* mm;
  struct signal_struct* signal;
  struct nsproxy* nsproxy;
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
  const struct cred* f_cred;
};
struct vm_area_struct {
  unsigned long vm_start;
  unsigned long vm_end;
  struct rb_node vm_rb;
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
#ifdef __bpf__
#pragma clang attribute pop
#endif
