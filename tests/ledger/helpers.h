// The kernel's helpers, as the programs call them on the host. It is C and C++ at once.
#pragma once

#include <linux/types.h>

#ifdef __cplusplus
extern "C" {
#endif

struct Map {
  __u32 type;
  __u32 entries;
  __u32 key_bytes;
  __u32 value_bytes;
  struct Storage* storage;
};

void* bpf_map_lookup_elem(struct Map* map, const void* key);
long bpf_map_update_elem(struct Map* map, const void* key, const void* value, __u64 flags);
long bpf_map_delete_elem(struct Map* map, const void* key);
__u32 places_in(struct Map* map);
void* value_in(struct Map* map, __u32 place);  // null if the place is free

long bpf_probe_read_kernel(void* into, __u32 size, const void* from);
long bpf_probe_read_kernel_str(void* into, __u32 size, const void* from);
void* bpf_get_current_task_btf(void);
void* bpf_task_pt_regs(void* task);
__u64 bpf_ktime_get_ns(void);

void may_switch(void);

#ifdef __cplusplus
}
#endif
