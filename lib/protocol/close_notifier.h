// A close notifier is to a context what a pidfd is to a process. It is a spare completion channel, which is not
// charged, does not keep the context alive, and polls as POLLERR exactly when the kernel ends the context.
#pragma once

#include <rdma/ib_user_verbs.h>

#include "protocol/verbs_command.h"

namespace rdmacg {

// Returns a close-on-exec descriptor, or -1. `send` passes a command to the context's ioctl.
template <typename Send>
int make_close_notifier(std::uint32_t driver_id, const Send& send) {
  ib_uverbs_create_comp_channel_resp response{};
  const std::array attributes{
      verbs_attribute(UVERBS_ATTR_WRITE_CMD, sizeof(std::uint64_t), IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL),
      verbs_attribute(UVERBS_ATTR_CORE_IN, sizeof(ib_uverbs_create_comp_channel), 0),
      verbs_attribute(UVERBS_ATTR_CORE_OUT, sizeof response, reinterpret_cast<std::uintptr_t>(&response)),
  };
  return call_device_method(driver_id, UVERBS_METHOD_INVOKE_WRITE, attributes, send) ? static_cast<int>(response.fd)
                                                                                     : -1;
}

}  // namespace rdmacg
