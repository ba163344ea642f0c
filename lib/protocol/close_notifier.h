// A close notifier is to a context what a pidfd is to a process. It is a spare completion channel, which is not
// charged, does not keep the context alive, and polls as POLLERR exactly when the kernel ends the context.
#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace rdmacg {

// Returns a close-on-exec descriptor, or -1. `send` passes a command to the context's ioctl.
template <typename Send>
int make_close_notifier(std::uint32_t driver_id, const Send& send) {
  ib_uverbs_create_comp_channel_resp response{};
  const auto attribute = [](std::uint16_t id, std::uint16_t length, std::uint64_t data) {
    ib_uverbs_attr result{};
    result.attr_id = id;
    result.len = length;
    result.flags = UVERBS_ATTR_F_MANDATORY;
    result.data = data;
    return result;
  };
  const std::array attributes{
      attribute(UVERBS_ATTR_WRITE_CMD, sizeof(std::uint64_t), IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL),
      attribute(UVERBS_ATTR_CORE_IN, sizeof(ib_uverbs_create_comp_channel), 0),
      attribute(UVERBS_ATTR_CORE_OUT, sizeof response, reinterpret_cast<std::uintptr_t>(&response)),
  };
  alignas(ib_uverbs_ioctl_hdr) std::array<char, sizeof(ib_uverbs_ioctl_hdr) + sizeof attributes> command{};
  ib_uverbs_ioctl_hdr header{};
  header.length = command.size();
  header.num_attrs = attributes.size();
  header.driver_id = driver_id;
  std::memcpy(command.data(), &header, sizeof header);
  std::memcpy(command.data() + sizeof header, attributes.data(), sizeof attributes);
  return send(command.data()) == 0 ? static_cast<int>(response.fd) : -1;
}

}  // namespace rdmacg
