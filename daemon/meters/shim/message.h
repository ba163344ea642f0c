// Takes requests off a client's socket.
#pragma once

#include <optional>

#include "base/fd.h"
#include "base/result.h"
#include "protocol/shim_message.h"

namespace rdmacg::daemon {

struct Message {
  Request request;
  std::string text;
  Fd close_notifier;  // only with `opened`
};

// Empty if none is waiting. An error if the client has gone, or sent what no shim would.
Result<std::optional<Message>> receive_message(int socket);

// Leaves it on the socket.
std::optional<RequestType> next_request_type(int socket);

}  // namespace rdmacg::daemon
