// Programs that do nothing, for the same hooks as the kernel meter's.
#include <linux/bpf.h>
// It needs linux/bpf.h first.
#include <bpf/bpf_helpers.h>

char licence[] SEC("license") = "Dual MIT/GPL";

SEC("kprobe") int at_entry(void* registers) { return 0; }
SEC("kretprobe") int at_return(void* registers) { return 0; }
SEC("lsm.s/file_ioctl") int gate_ioctl(void* arguments) { return 0; }
SEC("lsm/file_permission") int gate_write(void* arguments) { return 0; }
