// The process's one connection to the daemon, and what it does when nobody answers.
#pragma once

#include <string_view>

#include "protocol/shim_message.h"

namespace rdmacg::shim {

// False if the daemon is lost. That costs a wait of two seconds once, and none until it is back.
[[nodiscard]] bool ask_daemon(const Request& request, Reply& reply, std::string_view text = {});

// Sends a request that has no reply, with a copy of `fd` unless that is negative.
void tell_daemon(const Request& request, int fd);

// Whether the policy last in force said to refuse while the daemon is lost.
[[nodiscard]] bool deny_on_loss();

}  // namespace rdmacg::shim
