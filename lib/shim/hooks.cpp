// The two functions that the shim exports.
#include <dlfcn.h>

#include <atomic>
#include <cstring>

#include "shim/meter.h"
#include "shim/next_symbol.h"
#include "shim/sys.h"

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

// Under RTLD_DEEPBIND libibverbs would bind to libc's ioctl, past ours. So it loses the flag, and
// is loaded ahead of any other library that has it, in case that one links to libibverbs.
[[gnu::noinline]] int without_bypass(DlopenFunction next, const char* file, int flags) {
  const char* slash = std::strrchr(file, '/');
  constexpr char kName[] = "libibverbs";
  if (std::strncmp(slash == nullptr ? file : slash + 1, kName, sizeof kName - 1) == 0) return flags & ~RTLD_DEEPBIND;
  const KeepErrno keep;
  if ((flags & RTLD_NOLOAD) == 0) next("libibverbs.so.1", RTLD_LAZY | RTLD_LOCAL);
  return flags;
}

}  // namespace

// Not variadic, unlike libc's: on 64-bit Linux the third argument arrives the same way, and this
// form lets every other ioctl leave by a jump.
[[gnu::visibility("default")]] int hook_ioctl(int fd, unsigned long request, void* argument) __asm__("ioctl");
[[gnu::visibility("default")]] void* hook_dlopen(const char* file, int flags) __asm__("dlopen");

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
  if ((flags & RTLD_DEEPBIND) != 0 && file != nullptr) flags = without_bypass(next, file, flags);
  return next(file, flags);
}

}  // namespace rdmacg::shim
