// Preloaded before the stand-in, it has the shim's decoder and the kernel's read each command, and prints what they
// say.
#include <dlfcn.h>
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "loader/command_map.h"
#include "shim/command.h"

namespace rdmacg {
namespace {

bpf::Command decode_in_kernel(const void* header) {
  bpf_attr pin{};
  pin.pathname = reinterpret_cast<std::uintptr_t>(std::getenv("CONTROL_PROGRAM"));
  static const long kProgram = syscall(SYS_bpf, BPF_OBJ_GET, &pin, offsetof(bpf_attr, file_flags));
  bpf::Request request{bpf::kDecode, {reinterpret_cast<std::uintptr_t>(header)}};
  bpf_attr run;
  std::memset(&run, 0, sizeof run);
  run.test.prog_fd = static_cast<__u32>(kProgram);
  run.test.ctx_in = reinterpret_cast<std::uintptr_t>(&request);
  run.test.ctx_size_in = sizeof request;
  if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run) != 0) std::abort();
  return request.command;
}

void compare(const ib_uverbs_ioctl_hdr& header) {
  using enum shim::Action;
  const shim::Command ours = shim::decode(header);
  const bpf::Command theirs = decode_in_kernel(&header);
  const auto action = ours.action;
  const bool is_charged = action == create || action == reregister;
  const bool agrees = loader::action_of(action) == theirs.action &&
                      (!is_charged || (index_of(ours.kind) == theirs.kind && ours.bytes == Count(theirs.bytes) &&
                                       ours.on_demand == (theirs.on_demand != 0)));
  std::fprintf(stderr, "%s %s %s %llu (object %#x, method %#x)\n", agrees ? "agree" : "DIFFER",
               is_charged          ? "make"
               : action == destroy ? "destroy"
                                   : "other",
               key_of(ours.kind), static_cast<unsigned long long>(ours.bytes), header.object_id, header.method_id);
}

}  // namespace
}  // namespace rdmacg

[[gnu::visibility("default")]] int checked_ioctl(int fd, unsigned long request, void* argument) __asm__("ioctl");
int checked_ioctl(int fd, unsigned long request, void* argument) {
  if (request == RDMA_VERBS_IOCTL) rdmacg::compare(*static_cast<ib_uverbs_ioctl_hdr*>(argument));
  return reinterpret_cast<decltype(&checked_ioctl)>(dlsym(RTLD_NEXT, "ioctl"))(fd, request, argument);
}
