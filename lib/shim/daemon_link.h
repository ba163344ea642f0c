// The process's one connection to the daemon, and what it does when nobody answers.
#pragma once

#include <string_view>

#include "protocol/shim_message.h"

namespace rdmacg::shim {

// Work to do once a request is on its way. It holds up other threads' requests, so it must take no lock.
struct Meanwhile {
  void (*call)(void* argument) = nullptr;
  void* argument = nullptr;
};

// Returns 0 with the reply, ETIMEDOUT if the daemon is lost, or the errno that makes its socket unusable.
// A process waits for a lost daemon once (see Patience), and not again until the daemon is back.
[[nodiscard]] int ask_daemon(const Request& request, Reply& reply, std::string_view text = {},
                             Meanwhile meanwhile = {});

// Sends a request that has no reply, with a copy of `fd` unless that is negative.
void tell_daemon(const Request& request, int fd);

// Whether the policy last in force said to refuse while the daemon is lost.
[[nodiscard]] bool deny_on_loss();

// Whether the kernel meter has all the limits of this process, so that no daemon need be asked.
[[nodiscard]] bool is_left_to_kernel();

}  // namespace rdmacg::shim
