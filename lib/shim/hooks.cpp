// The functions that the shim exports.
#include <dlfcn.h>

#include <atomic>
#include <cstdint>

#include "shim/deep_bind.h"
#include "shim/meter.h"
#include "shim/next_symbol.h"

namespace rdmacg::shim {
namespace {

using DlopenFunction = void* (*)(const char*, int);

constinit std::atomic<void*> next_ioctl{nullptr};
constinit std::atomic<void*> next_dlopen{nullptr};

template <typename Function>
Function resolve(std::atomic<void*>& next, const char* name) {
  void* function = next.load(std::memory_order_relaxed);
  if (function == nullptr) [[unlikely]] {
    function = next_symbol(name);
    next.store(function, std::memory_order_relaxed);
  }
  return reinterpret_cast<Function>(function);
}

// The look-up takes the loader's lock, which a signal handler or a forked child could find held.
[[gnu::constructor]] void resolve_early() { resolve<IoctlFunction>(next_ioctl, "ioctl"); }

}  // namespace

// Not variadic, unlike libc's: on 64-bit Linux the third argument arrives the same way, and this
// form lets every other ioctl leave by a jump.
[[gnu::visibility("default")]] int hook_ioctl(int fd, unsigned long request, void* argument) __asm__("ioctl");
[[gnu::visibility("default")]] void* hook_dlopen(const char* file, int flags) __asm__("dlopen");
[[gnu::visibility("default")]] void hook_library_start() __asm__("__gmon_start__");
[[gnu::visibility("default")]] const char* sanitizer_options() __asm__("__asan_default_options");

int hook_ioctl(int fd, unsigned long request, void* argument) {
  const auto next = resolve<IoctlFunction>(next_ioctl, "ioctl");
  // The kernel reads only the low half of the request.
  if (static_cast<std::uint32_t>(request) != RDMA_VERBS_IOCTL || argument == nullptr)
    return next(fd, request, argument);
  return meter(next, fd, argument);
}

// Must end in a tail call: dlopen finds the caller's RUNPATH and $ORIGIN by its return address.
void* hook_dlopen(const char* file, int flags) {
  const auto next = resolve<DlopenFunction>(next_dlopen, "dlopen");
  if (next == nullptr) return nullptr;  // before glibc 2.34, in a program that has no libdl
  if ((flags & RTLD_DEEPBIND) != 0) note_deep_bind();
  return next(file, flags);
}

// The start-up code of each library calls this, if it exists, after relocation and before any constructor.
// It is meant for gprof, whose programs define their own.
void hook_library_start() { rebind_libibverbs(reinterpret_cast<void*>(&hook_ioctl)); }

// A shared AddressSanitizer would end the program because we are loaded ahead of it. It fears for its
// hooks, and ours pass every call on to it.
const char* sanitizer_options() { return "verify_asan_link_order=0"; }

}  // namespace rdmacg::shim
