// Takes the place of lib/bpf/platform.h, so that the kernel programs compile for the host.
// Another thread may run before and after each atomic step and each helper.
#pragma once

#include <linux/bpf.h>
#include <linux/errno.h>
#include <stdbool.h>
#include <stddef.h>

#include "tests/ledger/helpers.h"

#define FUNCTION static int
#define INLINE static inline
#define SEC(name)
#define NOT_UNROLLED
#define keep_as_written(value)
#define afresh(value) (value)

#define MAP(name, kind, flags, entries, Key, Value) struct Map name = {kind, entries, sizeof(Key), sizeof(Value)}
#define PLAIN_ARRAY(name, entries, Value) \
  static Value name[entries];             \
  void clear_##name(void) { __builtin_memset(name, 0, sizeof name); }
#define RING(name, bytes) struct Map name

#define STEP(expression)               \
  ({                                   \
    may_switch();                      \
    __auto_type result = (expression); \
    may_switch();                      \
    result;                            \
  })
#define ONCE(field) (*(may_switch(), (volatile typeof(field)*)&(field)))
#define add(field, amount) STEP(__sync_add_and_fetch(&(field), (amount)))
#define swap(field, value) STEP(__sync_lock_test_and_set(&(field), (value)))
#define swap_if(field, old, value) STEP(__sync_bool_compare_and_swap(&(field), (old), (value)))
#define set_bits(field, bits) STEP(__sync_fetch_and_or(&(field), (bits)))
#define clear_bits(field, bits) STEP(__sync_fetch_and_and(&(field), ~(bits)))

INLINE __u64 below(__u64 index, __u64 end) { return index < end ? index : 0; }

#define LOOP_BODY(name, state) static long name(const __u32* turn, state)
#define bare_loop(body, state) for (__u32 each = 0; each < kMaxAccounts && (body)(&each, state) == 0; ++each)
#define loop bare_loop
#define bpf_for_each_map_elem(map, callback, state, flags)                     \
  for (__u32 place = 0; place < places_in(map); ++place) {                     \
    if (value_in(map, place)) (callback)(map, 0, value_in(map, place), state); \
  }

#define READ_1(from, a) ((from) ? (from)->a : 0)
#define READ_2(from, a, b) READ_1(READ_1(from, a), b)
#define READ_3(from, a, b, c) READ_1(READ_2(from, a, b), c)
#define READ_4(from, a, b, c, d) READ_1(READ_3(from, a, b, c), d)
#define SIXTH(a, b, c, d, e, sixth, ...) sixth
#define READ(...) (may_switch(), SIXTH(__VA_ARGS__, READ_4, READ_3, READ_2, READ_1, )(__VA_ARGS__))

#define bpf_core_field_offset offsetof
#define bpf_core_field_exists(...) true
#define bpf_core_type_size sizeof
#define bpf_core_enum_value_exists(...) true
#define bpf_core_read_str bpf_probe_read_kernel_str
#define bpf_probe_read_user bpf_probe_read_kernel
#define bpf_probe_read_user_str bpf_probe_read_kernel_str
#define bpf_copy_from_user bpf_probe_read_kernel
#define bpf_get_current_task() ((__u64)bpf_get_current_task_btf())
#define bpf_get_current_pid_tgid() thread_of(current_task())
#define bpf_ktime_get_boot_ns bpf_ktime_get_ns
#define bpf_jiffies64() (bpf_ktime_get_ns() >> 20)
// The model has no daemon to wake, sets no terminate_after, and registers only ordinary memory.
#define bpf_ringbuf_output(...) ((void)0)
#define bpf_ringbuf_query(...) 0
#define bpf_ringbuf_reserve(...) NULL
#define bpf_ringbuf_submit(...) ((void)0)
#define bpf_send_signal(signal) (-EPERM)
#define bpf_find_vma(...) (-EBUSY)
