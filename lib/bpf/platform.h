// All that the programs need of the BPF machine: maps, atomics, loops, and reads that cannot fault.
// tests/ledger has a file of this name that gives them the same on the host.
#pragma once

#include <linux/bpf.h>
#include <linux/errno.h>
#include <stdbool.h>
// They need linux/bpf.h first.
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

// The verifier checks a FUNCTION once, and not at each call. It takes numbers and pointers to structs, must check those
// for null, and returns an int. Calls nest 8 deep at most, callbacks included, in 512 bytes of stack.
// A call costs more than most of these functions do, so what every command runs is INLINE.
#define FUNCTION __noinline int
#define INLINE static __always_inline

#define MAP(name, kind, flags, entries, Key, Value) \
  struct {                                          \
    __uint(type, kind);                             \
    __uint(map_flags, flags);                       \
    __uint(max_entries, entries);                   \
    __type(key, Key);                               \
    __type(value, Value);                           \
  } name SEC(".maps")

// An array that needs no lookup. All of these are one map, `bss`, which Linux 5.15 limits to 4 MiB.
#define PLAIN_ARRAY(name, entries, Value) static Value name[entries]

#define RING(name, bytes)               \
  struct {                              \
    __uint(type, BPF_MAP_TYPE_RINGBUF); \
    __uint(max_entries, bytes);         \
  } name SEC(".maps")

// Each but ONCE is a full barrier. `add` gives the new value, and the others the old one or whether they swapped.
#define ONCE(field) (*(volatile typeof(field)*)&(field))
#define add(field, amount) (__sync_fetch_and_add(&(field), (amount)) + (amount))
#define swap(field, value) __sync_lock_test_and_set(&(field), (value))
#define swap_if(field, old, value) __sync_bool_compare_and_swap(&(field), (old), (value))
#define set_bits(field, bits) __sync_fetch_and_or(&(field), (bits))
#define clear_bits(field, bits) __sync_fetch_and_and(&(field), ~(bits))

// The compiler then knows nothing of the value.
#define keep_as_written(value) asm volatile("" : "+r"(value))

// A copy of which the verifier learns nothing about the original. It would else follow a loop once for each outcome of
// the loop's tests.
INLINE __u64 afresh(__u64 value) {
  asm volatile("%0 |= 0" : "+r"(value));
  return value;
}

// An index that the verifier can see to be in range, whatever the compiler has proved and optimised away.
INLINE __u64 below(__u64 index, const __u64 end) {
  keep_as_written(index);
  if (index >= end) index = 0;
  keep_as_written(index);
  return index;
}

// A long loop calls a LOOP_BODY with `*turn` = 0, 1 and so on, until that returns true or has had kMaxAccounts turns.
// Linux 5.15 has no bpf_loop, so it visits the entries of our longest array.
#define LOOP_BODY(name, state) static long name(void* map, const __u32* turn, void* entry, state)
#define bare_loop(body, state) bpf_for_each_map_elem(&accounts, body, state, 0)

// Before Linux 6.8, the verifier can take a number in a callback's state for a constant, and then removes the code for
// its other values. Copying the state onto itself makes it forget them.
#define obscure(state) bpf_probe_read_kernel(state, sizeof *(state), state)
#define loop(body, state) (obscure(state), bare_loop(body, state), obscure(state))
#define NOT_UNROLLED _Pragma("nounroll")

// Follows a chain of the kernel's pointers. The copy keeps libbpf from taking a struct of ours for the kernel's.
#define READ(start, ...)                     \
  ({                                         \
    const typeof(*(start))* from_ = (start); \
    BPF_CORE_READ(from_, __VA_ARGS__);       \
  })
