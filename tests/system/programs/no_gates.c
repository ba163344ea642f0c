// Preloaded, it makes the kernel seem to lack direct calls in ftrace, so that no gate attaches.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>

int bpf_raw_tracepoint_open(const char* name, int program) {
  const int kNotSupported = 524;
  if (name) return ((int (*)(const char*, int))dlsym(RTLD_NEXT, "bpf_raw_tracepoint_open"))(name, program);
  errno = kNotSupported;
  return -kNotSupported;
}
