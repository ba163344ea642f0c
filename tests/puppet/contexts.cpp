// Commands that open and close device contexts.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <random>
#include <utility>

#include "tests/puppet/puppet.h"

namespace rdmacg::puppet {
namespace {

// Contexts are never freed, since tests end processes with their objects in place.
Answer use(ibv_context* opened) {
  if (opened != nullptr) context = new Context(opened);
  return outcome(opened != nullptr);
}

// Its objects stay in the kernel, but libibverbs can no longer destroy them.
Answer close_context(const Words& /*words*/) {
  made.clear();
  return outcome(ibv_close_device(context->verbs()) == 0);
}

// The provider's part of ibv_import_device, which rxe lacks: the same context under another number.
Answer renumber(const Words& words) {
  int& fd = context->verbs()->cmd_fd;
  const int old = std::exchange(fd, fcntl(fd, F_DUPFD_CLOEXEC, 100));
  return outcome(words.kind != "and-close" || close(old) == 0);
}

Answer reopen(const Words& words) {
  return repeat(words.count, [&] {
    ibv_context* opened = open_device(words.kind);
    return opened != nullptr && ibv_close_device(opened) == 0;
  });
}

// Like a server that looks at the device for each client, and then keeps a descriptor under the same number.
Answer serve_clients(const Words& words) {
  return repeat(words.count, [&] { return reopen({.kind = words.kind, .count = 1}).count == 1 && dup(0) >= 0; });
}

// Opens `count` contexts on two devices, never more than `detail` at once, among files that come and go.
Answer shuffle(const Words& words) {
  std::mt19937 random(words.count);
  std::vector<ibv_context*> contexts(words.detail);
  std::vector<int> files(32, -1);
  return repeat(words.count, [&] {
    ibv_context*& chosen = contexts[random() % contexts.size()];
    if (chosen != nullptr) ibv_close_device(chosen);
    for (int turn = 0; turn < 4; ++turn) {
      int& file = files[random() % files.size()];
      file = file < 0 ? dup(0) : close(file) - 1;
    }
    return (chosen = open_device(random() % 2 == 0 ? "rxe0" : "mlx5_0")) != nullptr;
  });
}

// Opens them all, and then closes them all.
Answer burst(const Words& words) {
  std::vector<ibv_context*> contexts;
  const Answer opened = repeat(words.count, [&] { return contexts.emplace_back(open_device(words.kind)) != nullptr; });
  for (ibv_context* each : contexts) ibv_close_device(each);
  return opened;
}

// Closes each context's descriptor while a mapping keeps its file. The stand-in is bypassed for both.
Answer strand(const Words& words) {
  return repeat(words.count, [&] {
    const ibv_context* opened = open_device(words.kind);
    return opened != nullptr &&
           syscall(SYS_mmap, nullptr, 4096L, long{PROT_READ}, long{MAP_PRIVATE}, long{opened->cmd_fd}, 0L) != -1 &&
           syscall(SYS_close, opened->cmd_fd) == 0;
  });
}

// The test sends the signal while the shim waits for the daemon, where libibverbs and libc hold no lock.
Answer open_on_signal(const Words& words) {
  const auto handler = [](int) {
    std::cout << "handling\n" << std::flush;
    print(outcome(open_device("rxe0") != nullptr));
  };
  return outcome(std::signal(static_cast<int>(words.count), handler) != SIG_ERR);
}

}  // namespace

Commands context_commands() {
  return {
      {"open", [](const Words& words) { return use(open_device(words.kind)); }},
      {"import", [](const Words&) { return use(ibv_import_device(dup(context->verbs()->cmd_fd))); }},
      {"renumber", renumber},
      {"close", close_context},
      {"descriptor", [](const Words&) { return Answer{context->verbs()->cmd_fd}; }},
      {"reopen", reopen},
      {"serve", serve_clients},
      {"shuffle", shuffle},
      {"burst", burst},
      {"strand", strand},
      {"handle", open_on_signal},
  };
}

}  // namespace rdmacg::puppet
